"""Gathers what the page's viewer shows: whole documents, with the guesses at their boundaries.

The dictionaries that this returns become the JSON that templates/guess_viewer.js reads.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.report.environment import as_json
from psc_eval.report.excerpts import LABEL_LENGTH, ShownUnit, Transcripts, code, rounded, shorten
from psc_eval.report.names import descriptions, metric_meaning

_GUESS_LENGTH = 1200
"""The most characters that are shown of a guess."""
GUESS_BYTES = 60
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


@dataclass(frozen=True)
class ViewerUnit:
    """One example, with what each decoder or reader made of it."""

    example: str
    document: str
    paragraph: int
    reference: str
    labels: Row
    guesses: list[Row]
    prompt: str | None = None
    condition: str | None = None
    conversation: str | None = None
    """Set if its document is one of several turns, which are then shown as one transcript."""


def guesses_in_transcripts(results: RunResults, budget: int, curves: bool) -> Row | None:
    """Return the viewer's data for a run's decoders: on a probe's `curves`, or off them."""
    parameters = {"run": results.run, "curves": curves, "most": budget // GUESS_BYTES + 1}
    rows = fetch(results.db, _GUESSES, parameters)
    if not rows:
        return None
    labels = _labels_by_example(results, rows)
    units = []
    for _, group in groupby(rows, itemgetter("example", "condition", "x")):
        guesses = list(group)
        first = guesses[0]
        place = {key: first[key] for key in (("condition", "x") if curves else ("kind",))}
        unit = ViewerUnit(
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
    return viewer_documents(results, units, budget, in_text=not curves) | {
        "total": rows[0]["total"],
        "role": "decoder",
        "guessers": [
            {"name": name, "does": does, "main": name in shown_at_first}
            for name, does in descriptions(results).items()
        ],
        "metrics": [
            {
                "name": metric,
                "means": metric_meaning(results, metric),
                "caption": f"Each decoder's guess, scored by {code(metric)}",
            }
            for metric in results.metrics
        ],
        "sampled": rows[0]["sampled"],
        "has_alarms": False,
        "target": None,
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


def viewer_documents(
    results: RunResults, units: list[ViewerUnit], budget: int, in_text: bool
) -> Row:
    """Return as many units as fit into `budget` bytes, and at least one, a transcript at a time."""
    names = {unit.document for unit in units} if in_text else set()
    transcripts = Transcripts(results, list(names))
    documents = []
    shown = 0
    for name, group in groupby(units, lambda unit: unit.conversation or unit.document):
        shown_before = shown
        pieces = []
        for piece in _pieces(transcripts, group):
            least_bytes = GUESS_BYTES * len(piece.get("guesses", ()))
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
        "whole": "conversation" if any(unit.conversation for unit in units) else "response",
    }


def _pieces(transcripts: Transcripts, units: Iterable[ViewerUnit]) -> Iterator[Row]:
    """Yield a transcript's pieces. A later turn goes on from the one before, and repeats none."""
    earlier = None
    for document, group in groupby(units, attrgetter("document")):
        of_document = list(group)
        shown_units = list(map(_shown, of_document))
        turn = transcripts.turn_text(document, shown_units)
        start = turn.first_new_character(earlier)
        yield from transcripts.pieces(document, of_document[0].prompt, shown_units, start)
        earlier = turn


def _shown(unit: ViewerUnit) -> ShownUnit:
    extras = {"guesses": unit.guesses}
    marks_gaps = unit.condition is None
    return ShownUnit(unit.example, unit.paragraph, unit.reference, unit.labels, extras, marks_gaps)
