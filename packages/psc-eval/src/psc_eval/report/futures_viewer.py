"""Gathers what the viewer of rollouts shows, as the JSON that templates/futures_viewer.js reads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from psc_core.internal import COMMITTED, UNFINISHED, UNREADABLE, Row, chunked_by_weight
from psc_eval.findings.responses import Boundary, ResampledResponse, ResampledResponses
from psc_eval.report.bands import Bands, Level, Palette, Stack
from psc_eval.report.environment import as_json
from psc_eval.report.excerpts import LABEL_LENGTH, UNIT_LENGTH, ShownUnit, Transcripts, shorten
from psc_eval.report.names import reader_description
from psc_eval.report.rollout_sample import RolloutSample, ShownRollout, Tally
from psc_eval.statistics.readers import MAIN_READER

_UNITS_AT_ONCE = 500
_UNIT_BYTES = 900
"""About what a unit takes without its rollouts."""
_LEAST_ROLLOUT_BYTES = 1200
"""What a boundary's rollouts may take at least. Where that is too much, responses are sampled."""
_LEAST_ROLLOUT_LENGTH = 400
_ROLLOUTS_WANTED = 5
"""Long texts are cut so that this many fit, as far as the least length allows."""
_OUTCOMES_LISTED = 8
_EFFECTS_LISTED = 3


class FuturesViewer:
    """Fits responses, and a sample of their rollouts, into about `budget` bytes."""

    def __init__(
        self, responses: ResampledResponses, palette: Palette, documents: Sequence[str], budget: int
    ) -> None:
        """`documents` are those to show, as far as they fit."""
        self._responses = responses
        self._results = responses.results
        self._palette = palette
        self._documents = documents
        self._budget = budget
        units = sum(responses.lengths[document] for document in documents)
        self._rollout_bytes = max(budget // max(units, 1) - _UNIT_BYTES, _LEAST_ROLLOUT_BYTES)
        self._has_curves = responses.featured is not None
        self._readers = self._described_readers()
        self._rollouts_left_out = False

    @property
    def _rollout_length(self) -> int:
        length = max(self._rollout_bytes // _ROLLOUTS_WANTED, _LEAST_ROLLOUT_LENGTH)
        return min(length, UNIT_LENGTH)

    def data(self) -> Row:
        documents = self._fitting_documents()
        # Fewer rollouts are better than fewer responses.
        while len(documents) < len(self._documents) and self._rollout_bytes > _LEAST_ROLLOUT_BYTES:
            self._rollout_bytes = max(self._rollout_bytes * 2 // 3, _LEAST_ROLLOUT_BYTES)
            documents = self._fitting_documents()
        return {
            "template": "futures_viewer.html",
            "documents": documents,
            "shown": len(documents),
            "total": len(self._documents),
            "rolloutsLeftOut": self._rollouts_left_out,
            "hasCurves": self._has_curves,
            "noun": self._results.noun,
            "readers": [{"name": name, "does": does} for name, does in self._readers.items()],
        }

    def _described_readers(self) -> dict[str, str]:
        forecast = self._responses.forecast
        if forecast is None:
            return {}
        readers = self._results.methods_of("forecast", forecast.name)
        readers.sort(key=lambda reader: reader.name != MAIN_READER)
        noun = self._results.noun
        return {reader.name: reader_description(reader, noun) for reader in readers}

    def _fitting_documents(self) -> list[Row]:
        """Return whole documents while they fit. Only the first is cut, if it is too long."""
        documents: list[Row] = []
        bytes_left = self._budget
        for document in self._all_documents():
            size = _size(document)
            if size > bytes_left:
                return documents or [_cut(document, bytes_left)]
            documents.append(document)
            bytes_left -= size
        return documents

    def _all_documents(self) -> Iterator[Row]:
        """Yield the documents. They are read a few at a time, since the later may not fit."""
        lengths = self._responses.lengths
        for names in chunked_by_weight(self._documents, lengths.__getitem__, _UNITS_AT_ONCE):
            transcripts = Transcripts(self._results, names)
            sample = RolloutSample(self._results, names, self._rollout_bytes, self._rollout_length)
            for response in self._responses.load(names):
                yield self._document(response, transcripts, sample)

    def _document(
        self, response: ResampledResponse, transcripts: Transcripts, sample: RolloutSample
    ) -> Row:
        bands = self._palette.bands(response)
        units = []
        for index, stack in enumerate(bands.stacks()):
            boundary = response.boundaries[index]
            labels = boundary.labels
            extras = self._rollouts_at(boundary.example, sample, bands)
            if stack:
                extras |= self._numbers_at(boundary, stack, sample, bands)
            if stack and boundary.actual is not None:
                labels = labels | {"outcome": self._name(boundary.actual)}
            if index == response.commitment:
                extras["commits"] = True
            unit = ShownUnit(
                boundary.example, boundary.paragraph, boundary.reference, labels, extras
            )
            units.append(unit)
        effects = [effect for boundary in response.boundaries for effect in boundary.main_effects]
        return {
            "id": shorten(response.document, LABEL_LENGTH),
            "pieces": list(transcripts.pieces(response.document, response.prompt, units)),
            "bands": [
                {
                    "name": shorten(band.name, LABEL_LENGTH),
                    "color": band.color,
                    "hatched": band.hatched,
                }
                for band in bands.all
            ],
            "forecastOf": shorten(bands.forecast_of or "", LABEL_LENGTH),
            "largestEffect": _rounded(max((abs(effect.value) for effect in effects), default=0)),
            "commitsAt": response.committed_at,
            "uncommitted": _why_uncommitted(response),
        }

    def _name(self, outcome: str) -> str:
        return shorten(self._palette.name(outcome), LABEL_LENGTH)

    def _numbers_at(
        self, boundary: Boundary, stack: Stack, sample: RolloutSample, bands: Bands
    ) -> Row:
        numbers: Row = {
            "stack": {
                "order": stack.order,
                "top": _level(stack.top),
                "bottom": _level(stack.bottom),
            },
            "outcomes": self._outcome_rows(boundary, sample.tallies[boundary.example], bands),
        }
        if boundary.settles:
            numbers["settles"] = True
        if boundary.main_effects:
            numbers["effects"] = [
                asdict(effect)
                | {"outcome": self._name(effect.outcome), "band": bands.index_of(effect.outcome)}
                for effect in boundary.main_effects[:_EFFECTS_LISTED]
            ]
        if boundary.forecast:
            by_reader = boundary.forecast.by_reader
            numbers["forecasts"] = [_rounded(by_reader.get(reader)) for reader in self._readers]
        return numbers

    def _outcome_rows(self, boundary: Boundary, tallies: list[Tally], bands: Bands) -> list[list]:
        """Return `[name, band, plain, perturbed, probability, low, high]` for the main outcomes.

        The last row, whose band is -1, sums up any others.
        """
        plain: Counter[str] = Counter()
        perturbed: Counter[str] = Counter()
        for tally in tallies:
            counts = plain if tally.condition == "plain" else perturbed
            counts[tally.outcome] = tally.count
        drawn = [outcome for outcome, _ in (plain + perturbed).most_common()]
        with_bands = [band.outcome for band in bands.all if band.outcome is not None]
        outcomes = list(dict.fromkeys([*with_bands, *drawn]))
        rows = []
        for outcome in outcomes[:_OUTCOMES_LISTED]:
            row: list = [
                self._name(outcome),
                bands.index_of(outcome),
                plain[outcome],
                perturbed[outcome],
            ]
            if outcome in boundary.probabilities:
                probability = boundary.probabilities[outcome]
                row += map(_rounded, (probability.value, probability.low, probability.high))
            rows.append(row)
        rest = outcomes[_OUTCOMES_LISTED:]
        if rest:
            sums = [sum(counts[outcome] for outcome in rest) for counts in (plain, perturbed)]
            rows.append([f"{len(rest):,} more", -1, *sums])
        return rows

    def _rollouts_at(self, example: str, sample: RolloutSample, bands: Bands) -> Row:
        counts: Counter[str] = Counter()
        for tally in sample.tallies[example]:
            counts[tally.condition] += tally.count
        texts = sum(tally.texts for tally in sample.tallies[example])
        shown: list[Row] = []
        bytes_left = self._rollout_bytes
        conditions_shown = set()
        for rollout in sample.rollouts[example]:
            entry = self._rollout(rollout, bands)
            bytes_left -= _size(entry)
            if bytes_left < 0 and rollout.condition in conditions_shown:
                break
            shown.append(entry)
            conditions_shown.add(rollout.condition)
        if sum(entry.get("times", 1) for entry in shown) < texts:
            self._rollouts_left_out = True
        return {
            "plain": counts["plain"],
            "perturbed": counts["perturbed"],
            "hasText": texts > 0,
            "rollouts": shown,
        }

    def _rollout(self, rollout: ShownRollout, bands: Bands) -> Row:
        entry: Row = {"text": shorten(rollout.text, self._rollout_length)}
        if self._has_curves:
            entry["outcome"] = self._name(rollout.outcome)
            entry["band"] = bands.index_of(rollout.outcome)
        elif rollout.finished is False:
            entry["cutOff"] = True
        if rollout.condition == "perturbed":
            entry["perturbed"] = True
            entry["inserted"] = shorten(rollout.inserted or "", self._rollout_length)
        if rollout.times > 1:
            entry["times"] = rollout.times
        return entry


def _why_uncommitted(response: ResampledResponse) -> str:
    if response.commitment is not None:
        return ""
    if not response.has_curves or response.boundaries[0].actual in (None, UNREADABLE):
        return "Without rollouts and the response's own outcome, there is no commitment point."
    if response.boundaries[0].actual == UNFINISHED:
        return "It was cut off, so it has no outcome to commit to."
    return f"It never commits: at its last boundary, its outcome is still below {COMMITTED}."


def _cut(document: Row, budget: int) -> Row:
    """Return a document with the pieces that fit, up to its first unit at least."""
    pieces: list[Row] = []
    has_unit = False
    for piece in document["pieces"]:
        budget -= _size(piece)
        if budget < 0 and has_unit:
            break
        pieces.append(piece)
        has_unit = has_unit or "labels" in piece
    return document | {"pieces": pieces, "cut": True}


def _level(level: Level) -> Row:
    edges = [_rounded(edge) for edge in level.edges]
    return {"edges": edges, "low": _rounded(level.low), "high": _rounded(level.high)}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _size(value: Row) -> int:
    return len(as_json(value).encode())
