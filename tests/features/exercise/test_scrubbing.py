"""A message that goes into a pack names no folder of the instructor's machine."""

import pytest

from aptl_mcp_common.features.exercise.packs.scrubbing import without_folders


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cannot read {home}/ca.pem: denied.", "Cannot read ca.pem: denied."),
        ("'{home}/a.pem' is not {home}/b.pem, and/or damaged.", "'a.pem' is not b.pem, and/or damaged."),
        ("POST /wazuh-alerts-*/_search to https://siem/tmp/a failed.", None),
    ],
)
def test_only_real_folders_are_cut(tmp_path, message, expected):
    (home := tmp_path / "My Lab").mkdir()
    assert without_folders(message.format(home=home)) == (expected or message)
