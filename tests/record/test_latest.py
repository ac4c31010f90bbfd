"""Reading the record from its end finds what reading all of it finds."""

import re
import tempfile
from datetime import datetime
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.record.latest import Search, latest_calls
from aptl_mcp_common.record.reading import Filter, RecordReader
from support.debriefing import at, write_lines

CALLS = st.lists(
    st.tuples(
        st.integers(0, 60), st.sampled_from([None, 0, 1, 40]), st.integers(0, 1), st.sampled_from('aB"é')
    )
)
FILTERS = [
    (Filter(), ()),
    (Filter(outcomes=["started"]), ()),
    (Filter(outcomes=["ok"]), ("ok",)),
    *((Filter(text=re.compile(f"echo {text}", re.IGNORECASE)), (f"echo {text}",)) for text in 'b"É'),
]


@given(CALLS, st.sampled_from(FILTERS), st.integers(1, 5))
def test_the_pages_together_are_the_whole_record(calls, filters, limit):
    call_filter, words = filters
    writes = []
    for number, (began, seconds, process, text) in enumerate(calls):
        line = {
            "version": 2,
            "time": at(began),
            "call_id": f"{number:04}",
            "arguments": {"command": f"echo {text}"},
        }
        writes.append((began, process, line | {"outcome": "started"}))
        if seconds is not None:
            writes.append((began + seconds, process, line | {"outcome": "ok", "duration_ms": seconds * 1000}))
    with tempfile.TemporaryDirectory() as name:
        files = {}
        for written, process, line in sorted(writes, key=lambda write: write[0]):
            files.setdefault(f"{process}-{written // 30}.jsonl", []).append(line)
        for file, lines in files.items():
            write_lines(Path(name, file), [*lines, "damaged"])
        expected = list(RecordReader(Path(name), call_filter).new_calls())[::-1]

        found, before = [], None
        while page := latest_calls(
            Path(name), Search(filter=call_filter, limit=limit, before=before, words=words)
        ):
            found += page
            before = (datetime.fromisoformat(page[-1]["time"]), page[-1]["call_id"])

    assert found == expected
