"""A damaged, oversized or hostile pack gets a clear refusal, and no debrief."""

import json
import random
import stat
import struct
import warnings
import zipfile
from contextlib import chdir
from pathlib import Path

import pytest

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.exercise.packs.opening import open_pack
from support.command import aptl, saved
from support.packs import Term, members_of, zipped


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("lab")):
        term = Term()
        term.find(20, "blue-1", term.attack(10, "/admin/marker-one"))
        return term.pack(term.stop("week-1", 0)).absolute()


def refusal(pack):
    result = aptl("debrief", pack, code=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "aptl-pack-" not in result.stderr
    return result.stderr


def with_member(good, member, data=b"x", **options):
    path = saved(good.read_bytes(), "bad.zip")
    with zipfile.ZipFile(path, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr(member, data, **options)
    return path


def with_field(good, offset, value):
    """Change a field in the last entry of the list of members."""
    data = bytearray(good.read_bytes())
    struct.pack_into("<H" if value < 2**16 else "<I", data, data.rindex(b"PK\x01\x02") + offset, value)
    return saved(bytes(data), "bad.zip")


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "record/../../out", "..\\out", "C:out", "a\nb"])
def test_a_name_that_could_lead_elsewhere(good, name):
    assert "could lead out of its folder" in refusal(with_member(good, name))


def test_members_that_no_pack_has(good):
    link = zipfile.ZipInfo("record/link.jsonl")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert "is a link" in refusal(with_member(good, link, b"../exercise.json"))
    assert "is in it twice" in refusal(with_member(good, "exercise.json"))
    assert "was added after" in refusal(with_member(good, "record/more.jsonl"))
    assert "other than deflate" in refusal(with_member(good, "a", compress_type=zipfile.ZIP_BZIP2))
    assert "is encrypted" in refusal(with_field(good, 8, 1))
    assert "place of another" in refusal(zipped(members_of(good) | {"pack.json/a": b""}, is_forged=True))


def test_a_pack_past_a_limit(good, monkeypatch):
    bomb = with_member(good, "sources/2-alerts.jsonl", bytes(2**26), compress_type=zipfile.ZIP_DEFLATED)
    assert "expands to more than 500 times" in refusal(bomb)
    assert "expands to more than 500 times" in refusal(with_field(good, 24, 2**31))
    for limit, said in [("MAX_BYTES", "more than the limit"), ("MAX_MEMBERS", "list of members")]:
        with monkeypatch.context() as patched:
            patched.setattr(f"aptl_mcp_common.features.exercise.packs.archive.{limit}", 3)
            assert said in refusal(good)


def test_a_long_list_of_members_is_refused_unread():
    end = struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, 2**24, 0, 0)
    assert "list of members" in refusal(saved(bytes(2**24) + end, "bad.zip"))


def test_a_file_that_is_no_pack(good):
    for content in (b"", b'{"name": "week-3"}', good.read_bytes()[:-30], good.read_bytes()[:100]):
        assert "not a zip file, or is cut short" in refusal(saved(content, "bad.zip"))
    assert "has no pack.json" in refusal(zipped({"notes.txt": b""}))
    assert "needs a later aptl-mcp" in refusal(zipped({"pack.json": b'{"version": 2, "new": 1}'}))


def test_a_pack_cannot_be_started(good):
    assert "it is a pack" in aptl("exercise", "start", good, code=1).stderr


def test_each_member_is_needed_and_checked(good):
    members = members_of(good)
    for name in members.keys() - {"pack.json"}:
        assert f"lacks {name}" in refusal(zipped({one: members[one] for one in members if one != name}))
    for name in (one for one in members if not one.startswith("record/")):
        for content in (b"\xff", b"[]", b"[" * 10_000):
            assert name in refusal(zipped(members | {name: content}, is_forged=name != "pack.json"))


def test_a_manifest_with_hostile_values(good):
    members = members_of(good)
    manifest = json.loads(members["pack.json"])
    source = manifest["sources"][0]
    for change in ({"made": "0001-01-01T00:00Z"}, {"sources": []}, {"sources": [source | {"maps": ["{"]}]}):
        assert "bad.zip" in refusal(
            zipped(members | {"pack.json": json.dumps(manifest | change)}, name="bad.zip")
        )


def test_a_flipped_byte_is_refused_or_changes_nothing(good):
    data, chance, refused = good.read_bytes(), random.Random(1), 0
    with open_pack(good) as material:
        expected = material.report()
    for place in chance.sample(range(len(data)), 150):
        flipped = data[:place] + bytes([data[place] ^ chance.randrange(1, 256)]) + data[place + 1 :]
        try:
            with open_pack(saved(flipped, good.name)) as material:
                assert material.report() == expected
        except ConfigError:
            refused += 1
    assert refused > 100
    assert list(Path().iterdir()) == [Path(good.name)]
