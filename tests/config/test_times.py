from datetime import UTC, datetime

import pytest

from aptl_mcp_common.text.times import parse_time

NOW = datetime(2025, 6, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed", ["2025-01-31+01:00", "2025-01-31-05:00", "2025-01-31\x0500:40Z", "2025-01-31T09:30Z\0now"]
)
def test_text_that_only_resembles_a_time_is_refused(typed):
    with pytest.raises(ValueError, match="give an age"):
        parse_time(typed, NOW)


@pytest.mark.parametrize(
    "typed", ["2025-01-31 09:30 UTC", "20250131T093000Z", "2025-01-31T10:30:00.000+0100"]
)
def test_each_form_of_an_iso_time_is_read(typed):
    assert parse_time(typed, NOW) == datetime(2025, 1, 31, 9, 30, tzinfo=UTC)
