"""An outcome that is known only to its month or year is timed at the last day, and its text says which of the two."""

import polars as pl

IN_THAT_MONTH, IN_THAT_YEAR = "in that month", "in that year"


def earliest_time() -> pl.Expr:
    """Gives the start of such an event's month or year, and null for any other event."""
    text = pl.col("text_value")
    noon = pl.col("time") - pl.duration(hours=12)  # Summer time may have moved the day's end past midnight.
    return (
        pl.when(text == IN_THAT_MONTH)
        .then(noon.dt.truncate("1mo"))
        .when(text == IN_THAT_YEAR)
        .then(noon.dt.truncate("1y"))
    )
