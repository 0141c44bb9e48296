import pytest

from quantml.clock.fills import fill_positions
from quantml.clock.periods import to_days

CLOSES = {
    "D": ["2024-01-10", "2024-01-11", "2024-01-12"],
    "M": ["2024-02-29", "2024-03-31", "2024-04-30"],
    "W-FRI": ["2024-03-22", "2024-03-29", "2024-04-05"],
}


@pytest.mark.parametrize(
    ("freq", "decided_at", "same_close", "next_close"),
    [
        ("D", "2020-01-01", -2, -2),
        ("D", "2024-01-08", -2, -1),
        ("D", "2024-01-09", -1, 0),
        ("D", "2024-01-11", 1, 2),
        ("D", "2024-01-13", 2, 3),
        ("D", "2024-01-15", 3, 3),
        ("M", "2023-11-30", -2, -2),
        ("M", "2024-01-31", -1, 0),
        ("M", "2024-03-27", 1, 1),
        ("M", "2024-03-28", 1, 2),  # the eve of Good Friday
        ("M", "2024-03-31", 1, 2),
        ("M", "2024-04-30", 2, 3),
        ("W-FRI", "2024-03-21", 0, 0),
        ("W-FRI", "2024-03-28", 1, 2),
    ],
)
def test_a_decision_is_filled_at_the_right_close(freq, decided_at, same_close, next_close):
    for fill, position in (("same_close", same_close), ("next_close", next_close)):
        assert fill_positions(to_days([decided_at]), to_days(CLOSES[freq]), freq, fill) == position


def test_a_return_dated_at_an_early_close_is_not_traded_at_that_close():
    closes = to_days(["2024-11-29", "2024-12-30", "2025-01-31"])  # Tokyo is shut on 31 December
    assert fill_positions(closes[1:2], closes, "M", "next_close") == 2
