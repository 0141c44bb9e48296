"""Facts as small dictionaries, to compare with worked answers."""

from quantml.clock import periods


def in_period(facts, period):
    """Each entity's last value for one period."""
    rows = facts.to_frame()
    return dict(rows[rows["period"].astype(str) == period][["entity", "value"]].itertuples(index=False))


def known_on(facts, date):
    """Each entity's latest value, as it stood on a date."""
    rows = facts.take(facts.in_force(periods.to_day(date))).to_frame()
    return rows.groupby("entity")["value"].last().to_dict()
