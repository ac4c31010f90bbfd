import gzip
import io
import random

import pytest

from aptl_mcp_common.files.lines import LimitError, expanded, numbered_lines


def stream(content, max_bytes=2**40):
    return expanded(io.BufferedReader(io.BytesIO(content)), max_bytes)


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda data: gzip.compress(data) + gzip.compress(b"")]
)
def test_lines_keep_their_numbers_and_blank_ones_are_left_out(pack):
    assert list(numbered_lines(stream(pack(b"a\n\n \r\nbcd\ne")), 4)) == [
        (1, b"a\n"),
        (4, b"bcd\n"),
        (5, b"e"),
    ]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_is_on_the_expanded_size(pack):
    assert stream(pack(b"a" * 1000), 1000).read() == b"a" * 1000
    with pytest.raises(LimitError, match="more than the limit of 1,000 bytes"):
        stream(pack(b"a" * 1001), 1000).read()


def test_a_gzip_bomb_is_refused_long_before_its_end():
    bomb, size = stream(gzip.compress(b"\0" * 2**24) * 64), 0

    def read_all():
        nonlocal size
        while block := bomb.read(2**20):
            size += len(block)

    with pytest.raises(LimitError, match="more than 500 times its size"):
        read_all()
    assert size < 2**27


def test_what_precedes_the_damage_in_a_gzip_is_read():
    content = random.Random(1).randbytes(5000).hex("\n", 20).encode()
    lines = numbered_lines(stream(gzip.compress(content)[:-100]), 100)

    assert next(lines) == (1, content[:41])
    with pytest.raises(EOFError):
        list(lines)


def test_a_long_line_is_refused_or_cut():
    with pytest.raises(LimitError, match="line 2 is longer than the limit of 4 characters"):
        list(numbered_lines(io.StringIO("abc\nabcd\n"), 4))

    lines = numbered_lines(io.StringIO(f"abcd\n{'e' * 200_000}\nf\n"), 4, cut_long=True)
    assert list(lines) == [(1, "abcd\n"), (2, "eeeee"), (3, "f\n")]


def test_endless_blank_lines_are_refused_and_double_spacing_is_not(monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.files.lines.MAX_BLANK_SPACE", 100)

    assert len(list(numbered_lines(io.BytesIO(b"a\r\n\r\n" * 500), 10))) == 500
    with pytest.raises(LimitError, match="blank lines"):
        list(numbered_lines(io.BytesIO((b"a" + b"\n" * 90) * 500), 10))
