"""`psc report`: gathers tables, figures and examples into a page that needs nothing else."""

import re
import warnings
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from psc_core import PscError
from psc_core.kit import atomic, printable, unknown, write_text
from psc_eval.database.queries import fetch
from psc_eval.report.examples import side_by_side
from psc_eval.report.figures import STYLE, Plate, plates
from psc_eval.report.findings import Findings, number
from psc_eval.report.forecast_figures import forecast_plates, transcripts
from psc_eval.report.verdicts import Verdict, verdicts
from psc_eval.stages import WriteReport

_EXAMPLE_BYTES = 3_000_000


def write_page(stage: WriteReport) -> None:
    db, output, run, figures = Path(stage.db), Path(stage.output), stage.run, stage.figures
    if output.suffix.lower() not in (".html", ".htm"):
        raise PscError(f"Cannot write {output}: the name must end in .html.")
    runs = fetch(db, "FROM runs ORDER BY created, run")
    if run is not None:
        names = [row["run"] for row in runs]
        if run not in names:
            raise unknown("run", run, names)
        runs = [runs[names.index(run)]]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        folder = Path(figures) if figures else None
        shown = [row | _contents(Findings(db, row["run"]), len(runs), folder) for row in runs]
    environment = Environment(
        loader=PackageLoader("psc_eval.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "printable": printable}
    write_text(output, environment.get_template("page.html").render(runs=shown))


def _contents(found: Findings, runs: int, folder: Path | None) -> dict[str, Any]:
    examples, total = side_by_side(found, _EXAMPLE_BYTES // runs)
    tables = found.curves(), found.comparisons(), found.breakdowns(), found.maps()
    asked = verdicts(found.db, found.run)
    size = _EXAMPLE_BYTES // runs // max(2, len(asked))
    return {
        "forecasts": [_forecast(one, found.run, size, folder) for one in asked],
        "metric": found.metric,
        "warnings": found.warnings,
        "headline": [one for one in (found.headline(7), found.activation_gain()) if one.rows],
        "tables": [one for one in tables if one.rows],
        "figures": [_figure(plate, found.run, folder) for plate in plates(found)],
        "examples": examples,
        "total": total,
        "settings": found.view("settings"),
    }


def _forecast(verdict: Verdict, run: str, size: int, folder: Path | None) -> dict[str, Any]:
    documents, total = transcripts(verdict, size)
    figures = [_figure(plate, run, folder) for plate in forecast_plates(verdict)]
    return {"verdict": verdict, "figures": figures, "documents": documents, "total": total}


def _figure(plate: Plate, run: str, folder: Path | None) -> dict[str, str]:
    name = re.sub(r"[^\w+-]", "_", f"{run}-{plate.name}")[:120]
    for form in ("svg", "png") if folder else ():
        with atomic(Path(folder or "") / f"{name}.{form}") as scratch:
            plate.figure.savefig(scratch, format=form, dpi=300)
    image = BytesIO()
    plate.figure.savefig(image, format="svg", metadata={"Date": None})
    return {"name": name, "caption": plate.caption, "svg": b64encode(image.getvalue()).decode()}
