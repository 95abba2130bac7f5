"""Opens the forecast that a scan applies."""

from dataclasses import replace
from pathlib import Path

from psc_core import Forecast, PscError, internal, kit, load_forecast


def forecast_file(forecast: kit.Location) -> Path:
    """Return a forecast's checkpoint, given that file or its folder."""
    path = Path(forecast)
    return path if path.is_file() else path / internal.FORECAST_FILE


def open_forecast(path: kit.Location) -> Forecast:
    """Load a forecast, and refuse one that gives no single number to rank by."""
    forecast = load_forecast(path)
    classes = forecast.header.classes
    if forecast.header.is_multiclass:
        raise PscError(
            f"A scan ranks by one probability, and {path} has {len(classes)} classes.\n"
            f"Make the forecast again with --positive CLASS, such as --positive {classes[-1]!r}."
        )
    if forecast.header.is_outcome is None:
        header = forecast.header.model_copy(update={"is_outcome": _was_outcome(path)})
        return replace(forecast, header=header)
    return forecast


def _was_outcome(forecast: kit.Location) -> bool | None:
    """Return whether an older forecast's target was an outcome, which only its table records."""
    try:
        table = internal.earlier_provenance(forecast_file(forecast).with_name("forecasts.parquet"))
    except PscError:
        return None
    return table.settings.get("built_in") if table else None
