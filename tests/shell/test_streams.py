"""However a stream is cut into pieces, it is read the same."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.channels.base import discard
from aptl_mcp_common.channels.markers import MarkerScanner
from aptl_mcp_common.payloads.replies import to_json
from aptl_mcp_common.shell.drivers.base import OutputSinks
from aptl_mcp_common.shell.drivers.terminal_parser import TerminalParser
from aptl_mcp_common.shell.output.capture import Capture
from aptl_mcp_common.shell.output.escapes import EscapeFilter

SEQUENCES = [b"\x1b[31m", b"\x1b[?2004h", b"\x1b]0;title\x07", b"\x1b]8;;a\x1b\\", b"\x1b(B", b"\x1b="]
cuts = st.lists(st.integers(0, 200))


def pieces(data, cuts):
    edges = [0, *sorted(cuts), None]
    return [data[start:stop] for start, stop in pairwise(edges)]


@given(st.lists(st.sampled_from([*SEQUENCES, b"a", b"[m", b"\r", b"\n", b"\xff"])), cuts)
def test_escapes_and_the_terminals_returns_are_dropped(parts, cuts):
    seen = bytearray()
    stream = EscapeFilter(seen.extend, crlf=True)
    for piece in pieces(b"".join(parts).replace(b"\n", b"\r\n"), cuts):
        stream.write(piece)
    stream.flush()
    assert seen == b"".join(part for part in parts if part not in SEQUENCES)


@given(st.lists(st.sampled_from([b"\x1eTOKENhi\x1f\r\n", b"\x1eTOK!", b"\x1e", b"\x1f\n", b"a"])), cuts)
def test_markers_are_found_and_all_else_is_text(parts, cuts):
    seen = bytearray()
    scanner = MarkerScanner("TOKEN", seen.extend, lambda message: seen.extend(b"<%b>" % message))
    for piece in pieces(b"".join(parts), cuts):
        scanner.write(piece)
    scanner.flush()
    assert seen == b"".join(parts).replace(b"\x1eTOKENhi\x1f\r\n", b"<hi>")


def test_a_marker_that_is_cut_short_does_not_hide_the_next():
    messages = []
    MarkerScanner("TOKEN", discard, messages.append).write(b"\x1eTOKENE13\x1eTOKENE130\x1f\n")
    assert messages == [b"E130"]


@pytest.mark.parametrize("number", [b"", b"\n\xf9H1", b"9" * 5000], ids=["empty", "garbled", "huge"])
def test_a_marker_with_a_bad_pid_raises_nothing(number):
    parser = TerminalParser(OutputSinks(late=discard, terminal=discard), lambda: None, lambda: None)
    for message in (b"S%b" % number, b"E0 %b /" % number):
        parser.scanner.write(b"\x1e%b%b\x1f\n" % (parser.token.encode(), message))
    assert (parser.pid, parser.last_background_pid) == (None, 0)


@given(st.text("aé🙂\n\0", max_size=400), st.integers(100, 500))
def test_an_excerpt_fits_and_accounts_for_every_byte(text, room):
    data, capture = text.encode(), Capture()
    capture.write(data)
    excerpt = capture.excerpt(room)
    assert len(to_json(excerpt.text)) - 2 <= room
    gap = excerpt.omitted
    notice = f"\n[… {len(gap)} bytes omitted …]\n" if gap else ""
    assert excerpt.text == data[: gap.start].decode() + notice + data[gap.stop :].decode()


def test_half_a_character_waits_for_its_other_half():
    capture = Capture()
    capture.write("aé".encode()[:2])
    first = capture.excerpt(100)
    capture.write("é".encode()[1:])
    assert (first.text, capture.excerpt(100, first.end).text) == ("a", "é")
