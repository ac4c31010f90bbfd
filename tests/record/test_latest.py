"""Reading the record from its end finds what reading all of it finds."""

import re
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.latest import Search, latest_calls
from aptl_mcp_common.record.reading import Filter, RecordReader
from aptl_mcp_common.record.recorder import Recorder
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.tool import CallFacts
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


@pytest.mark.parametrize("step", [-3600, 3600])
def test_no_call_is_lost_or_left_running_after_a_step_of_the_clock(step):
    recorder, now = Recorder(Secrets()), int(time.time())

    def start(second):
        call = RecordedCall(caller=None, trace_id="t", tool="run", began_ns=(now + second) * 10**9)
        recorder.write(call)
        return call

    def end(call, seconds=0):
        call.conclude("ok", CallFacts(), seconds)
        recorder.write(call)

    across = start(0)
    for second in 10, 20, step + 30, step + 40:
        end(start(second))
    end(across, 50)
    for second in 60, 70, 80:
        end(start(step + second))
    recorder.close_files()

    for call_filter in Filter(), Filter(since=datetime.fromtimestamp(now - 1, UTC)):
        found, before = [], None
        while page := latest_calls(record_folder(), Search(filter=call_filter, limit=1, before=before)):
            found += page
            before = (datetime.fromisoformat(page[-1]["time"]), page[-1]["call_id"])
        assert found == list(RecordReader(record_folder(), call_filter).new_calls())[::-1]
        assert {line["outcome"] for line in found} == {"ok"}
