"""Gathers what the page's viewer shows: whole documents, with the guesses at their boundaries.

The dictionaries that this returns become the JSON that templates/guess_viewer.js reads.
"""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.findings.forecasts import ForecastFindings, forecast_error
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.report.environment import as_json
from psc_eval.report.excerpts import LABEL_LENGTH, ShownUnit, Transcripts, rounded, shorten
from psc_eval.report.names import descriptions, metric_meaning
from psc_eval.report.wording import number
from psc_eval.statistics.readers import MAIN_READER, TEXT_READER

_GUESS_LENGTH = 1200
"""The most characters that are shown of a guess."""
_GUESS_BYTES = 60
"""The least that one guess is counted as, which bounds the rows that have to be fetched."""
_DECODERS_SHOWN_AT_FIRST = 4

# Documents come in the order of a hash, so that those that fit are a fair sample.
_GUESSES = f"""
    WITH first_samples AS (
        SELECT example, condition, x, decoder, sample, text, reference, skipped,
            coalesce(max(document) OVER same_example, example) AS document,
            max(paragraph) OVER same_example AS paragraph, max(kind) OVER same_example AS kind,
            max(sample) OVER () > 0 AS sampled
        FROM _predictions WHERE run = $run AND ({OFF_CURVE}) <> $curves
        WINDOW same_example AS (PARTITION BY example)
        QUALIFY sample = min(sample) OVER (PARTITION BY example, condition, x, decoder)
    ), chosen AS (
        SELECT *, count(DISTINCT (example, condition, x)) OVER () AS total FROM first_samples
        ORDER BY md5(document), paragraph, example, condition, x LIMIT $most
    ), scored AS (
        SELECT example, condition, x, decoder, sample, list(metric) AS metrics,
            list(value) AS scores
        FROM _scores WHERE run = $run AND example IN (SELECT example FROM chosen) GROUP BY ALL
    )
    SELECT chosen.*, metrics, scores
    FROM chosen LEFT JOIN scored
        ON (scored.example, scored.decoder, scored.sample)
            = (chosen.example, chosen.decoder, chosen.sample)
        AND scored.condition IS NOT DISTINCT FROM chosen.condition
        AND scored.x IS NOT DISTINCT FROM chosen.x
    ORDER BY md5(document), paragraph, chosen.example, chosen.condition, chosen.x"""
_FORECASTS = """
    SELECT * REPLACE (if(reader = $main, prompt, NULL) AS prompt)
    FROM forecast_examples WHERE run = $run AND target = $target
    ORDER BY md5(document), paragraph, reader <> $main LIMIT $most"""
_FORECAST_EXAMPLES = """
    SELECT count(DISTINCT example) AS total FROM _forecasts WHERE run = ? AND target = ?"""
_NOT_LABELS = (
    *("run", "target", "reader", "example", "document", "group", "paragraph", "prompt"),
    *("reference", "truth", "forecast", "ahead", "true_class", "forecast_class", "fold", "written"),
    *("class_probabilities", "class_counts", "first_counts"),
)
"""The columns of `forecast_examples` that the viewer does not list among a unit's labels."""


@dataclass(frozen=True)
class _Unit:
    """One example, with what each decoder or reader made of it."""

    example: str
    document: str
    paragraph: int
    reference: str
    labels: Row
    guesses: list[Row]
    prompt: str | None = None
    condition: str | None = None


def guesses_in_transcripts(results: RunResults, budget: int, curves: bool) -> Row | None:
    """Return the viewer's data for a run's decoders: on a probe's `curves`, or off them."""
    parameters = {"run": results.run, "curves": curves, "most": budget // _GUESS_BYTES + 1}
    rows = fetch(results.db, _GUESSES, parameters)
    if not rows:
        return None
    labels = _labels_by_example(results, rows)
    units = []
    for _, group in groupby(rows, itemgetter("example", "condition", "x")):
        guesses = list(group)
        first = guesses[0]
        place = {key: first[key] for key in (("condition", "x") if curves else ("kind",))}
        unit = _Unit(
            example=first["example"],
            document=first["document"],
            paragraph=first["paragraph"] or 0,
            reference=first["reference"],
            labels=labels.get(first["example"], {}) | place,
            guesses=sorted((_guess(results, row) for row in guesses), key=itemgetter("by")),
            condition=first["condition"],
        )
        units.append(unit)
    shown_at_first = _shown_at_first(results)
    return _documents(results, units, budget, in_text=not curves) | {
        "total": rows[0]["total"],
        "role": "decoder",
        "guessers": [
            {"name": name, "does": does, "main": name in shown_at_first}
            for name, does in descriptions(results).items()
        ],
        "metrics": [
            {"name": metric, "means": metric_meaning(results, metric)} for metric in results.metrics
        ],
        "sampled": rows[0]["sampled"],
    }


def _guess(results: RunResults, row: Row) -> Row:
    scores = dict(zip(row["metrics"] or (), row["scores"] or (), strict=True))
    guess = {
        "by": list(results.decoders).index(row["decoder"]),
        "text": shorten(row["text"], _GUESS_LENGTH),
        "scores": [rounded(scores.get(metric)) for metric in results.metrics],
    }
    if row["skipped"]:
        guess["skipped"] = row["skipped"]
    return guess


def _shown_at_first(results: RunResults) -> list[str]:
    main = results.main_decoders
    if main and len(results.decoders) > _DECODERS_SHOWN_AT_FIRST:
        return [*main[:2], main[-1]]
    return list(results.decoders)[:_DECODERS_SHOWN_AT_FIRST]


def _labels_by_example(results: RunResults, rows: list[Row]) -> dict[str, Row]:
    labels = fetch(
        results.db,
        """SELECT example, max(COLUMNS(* EXCLUDE (run, decoder, map, example, "group")))
        FROM _labels WHERE run = ? AND example IN (SELECT unnest(?)) GROUP BY example""",
        [results.run, list({row["example"] for row in rows})],
    )
    return {row.pop("example"): row for row in labels}


def forecasts_in_transcripts(
    findings: ForecastFindings, readers: dict[str, str], budget: int
) -> Row | None:
    """Return the viewer's data for a forecast. `readers` has the description of each.

    A forecast of futures has none, since it is drawn over the bands of the rollouts' viewer.
    """
    if not readers or findings.settings.get("futures"):
        return None
    results, classes = findings.results, findings.classes
    parameters = {"run": results.run, "target": findings.target, "main": MAIN_READER}
    rows = fetch(results.db, _FORECASTS, parameters | {"most": budget // _GUESS_BYTES + 1})
    units = []
    for _, group in groupby(rows, itemgetter("example")):
        forecasts = list(group)
        first = forecasts[0]
        labels = {name: value for name, value in first.items() if name not in _NOT_LABELS}
        labels["truth"] = first["true_class"] or first["truth"]
        guesses = [_forecast(row, list(readers).index(row["reader"]), classes) for row in forecasts]
        unit = _Unit(
            example=first["example"],
            document=first["document"],
            paragraph=first["paragraph"] or 0,
            reference=first["reference"],
            labels=labels,
            guesses=sorted(guesses, key=itemgetter("by")),
            prompt=first["prompt"],
        )
        units.append(unit)
    form = "probability" if classes else "number"
    error = (
        "1 if the likeliest class is wrong" if len(classes) > 2 else "its distance from the truth"
    )
    text_reader = TEXT_READER if TEXT_READER in readers else "words"
    [counted] = fetch(results.db, _FORECAST_EXAMPLES, [results.run, findings.target])
    return _documents(results, units, budget, in_text=True) | {
        "total": counted["total"],
        "role": "reader",
        "guessers": [
            {"name": name, "does": does, "main": name in (MAIN_READER, text_reader)}
            for name, does in readers.items()
        ],
        "metrics": [
            {"name": "forecast", "means": f"The forecast is a {form}."},
            {"name": "error", "means": f"A forecast's error is {error}."},
        ],
        "sampled": False,
    }


def _forecast(row: Row, reader_index: int, classes: list[str]) -> Row:
    value = row["forecast"]
    if len(classes) > 2:
        text = f"{row['forecast_class']}: {value:.2f}"
    else:
        text = f"{classes[1]}: {value:.2f}" if classes else number(value)
    scores = [rounded(value), rounded(forecast_error(row, classes))]
    return {"by": reader_index, "text": shorten(text, LABEL_LENGTH), "scores": scores}


def _documents(results: RunResults, units: list[_Unit], budget: int, in_text: bool) -> Row:
    """Return as many units as fit into `budget` bytes, and at least one, a document at a time."""
    names = {unit.document for unit in units} if in_text else set()
    transcripts = Transcripts(results, list(names))
    documents = []
    shown = 0
    for name, group in groupby(units, attrgetter("document")):
        of_document = list(group)
        shown_before = shown
        pieces = []
        for piece in transcripts.pieces(
            name, of_document[0].prompt, list(map(_shown, of_document))
        ):
            least_bytes = _GUESS_BYTES * len(piece.get("guesses", ()))
            budget -= max(len(as_json(piece).encode()), least_bytes)
            if budget < 0 and shown:
                break
            pieces.append(piece)
            if "guesses" in piece:
                shown += 1
        if shown > shown_before:
            documents.append(
                {"id": shorten(name, LABEL_LENGTH), "pieces": pieces, "cut": budget < 0}
            )
        if budget < 0:
            break
    return {
        "template": "guess_viewer.html",
        "documents": documents,
        "shown": shown,
        "noun": results.noun,
    }


def _shown(unit: _Unit) -> ShownUnit:
    extras = {"guesses": unit.guesses}
    marks_gaps = unit.condition is None
    return ShownUnit(unit.example, unit.paragraph, unit.reference, unit.labels, extras, marks_gaps)
