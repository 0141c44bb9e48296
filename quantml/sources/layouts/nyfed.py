"""The New York Fed's workbook of yield-curve recession probabilities."""

from quantml.clock import periods
from quantml.sources.layouts.timing import undated
from quantml.sources.options import Options, Reading
from quantml.sources.table import key
from quantml.sources.upload import Upload

_FIELDS = {
    "yield_10y": "10 Year Treasury Yield",
    "yield_3m": "3 Month Treasury Yield",
    "yield_3m_bond_basis": "3 Month Treasury Yield (Bond Equivalent Basis)",
    "spread": "Spread",
    "recession_probability": "Rec_prob",
}
_NOTE = (
    "recession_probability is for twelve months ahead, and is stored under the month of its spread. Its "
    "coefficients were fitted on later data, so it is no real-time forecast."
)


def read(upload: Upload, options: Options) -> Reading | None:
    """Yields and the spread in percent, and the probability as a decimal."""
    if not {"date", "spread", "recprob"} <= set(map(key, upload.header(options))):
        return None
    table, timing = upload.table(options), undated(options)
    month = periods.period_number(table.dates(table.require("date")), "M")
    fields = {}
    for name, spelling in _FIELDS.items():
        if (column := table.find(spelling)) is not None:
            is_forecast = name == "recession_probability"
            period, notes = periods.period_end(month - 12 * is_forecast, "M"), (_NOTE,) * is_forecast
            fields[name] = timing.facts(name, "M", period, table.numbers(column), notes=notes)
    remarks = (_NOTE, "NBER_Rec is hindsight and is left out: nber/recession has the dates as announced.")
    return Reading(
        options.named("nyfed", fields), "the New York Fed's yield-curve model", timing.words, remarks
    )
