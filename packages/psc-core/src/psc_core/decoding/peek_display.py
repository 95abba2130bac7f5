"""Prints what `psc peek` sees at each boundary, while the model writes."""

from collections.abc import Iterable

import click

from psc_core.base.terminal import printable
from psc_core.decoding.peek import Glimpse
from psc_core.decoding.settings import Peek
from psc_core.store.forecast import load_forecast


def print_glimpses(glimpses: Iterable[Glimpse], settings: Peek) -> None:
    """Print each boundary's forecast and guess, and only then have the model write its unit."""
    forecast = load_forecast(settings.forecast) if settings.forecast else None
    label_width = len("forecast") if forecast else len("stopped")

    def print_line(label: str, text: str, colour: str | None = None, dim: bool = False) -> None:
        indented = printable(text).replace("\n", "\n " + " " * label_width)
        heading = click.style(f"{label:{label_width}} ", bold=True)
        click.echo(heading + click.style(indented, fg=colour, dim=dim))

    section = "answer"
    for glimpse in glimpses:
        if glimpse.section != section:
            section = glimpse.section
            click.secho(f"In the {section}:\n", bold=True)
        if forecast and glimpse.forecast is not None:
            print_line("forecast", forecast.describe(glimpse.forecast), "yellow")
        if forecast and glimpse.flagged:
            print_line("alarm", f"The threshold is {forecast.threshold:.3g}.", "red")
        if settings.decoder != "none":
            print_line("guess", glimpse.guess, "cyan")
        if glimpse.stopped:
            is_for_alarm = settings.stop_on_alarm and glimpse.flagged
            limit = "its threshold" if is_for_alarm else f"{settings.stop_above:g}"
            print_line("stopped", f"The forecast is above {limit}.", "red")
            continue
        print_line("wrote", glimpse.paragraph or "(the response ended)")
        if glimpse.cut:
            print_line("", "(cut off by --max-new-tokens or the model's context)", dim=True)
        similarity = glimpse.similarity
        if similarity is not None:
            print_line(str(settings.scorer), f"{similarity:z.2f}")
        click.echo()
