"""Single responses, with what the rollouts and a forecast say about each boundary."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from psc_core import PscError
from psc_core.internal import BOUNDARIES_SCHEMA, NO_ANSWER, UNFINISHED, Row
from psc_eval.database.queries import fetch
from psc_eval.findings.run_results import RunResults, RunSource

FEATURED_LENGTHS = (4, 20)
"""The fewest and the most units of a response that reads well as a figure."""

_OF_DOCUMENTS = "run = $run AND document IN (SELECT unnest($documents))"
_BOUNDARIES = f'SELECT * EXCLUDE (run, "row") FROM _futures WHERE {_OF_DOCUMENTS} ORDER BY "row"'
_CURVES = f"FROM outcome_curves WHERE {_OF_DOCUMENTS} ORDER BY probability DESC, outcome"
_EFFECTS = f"FROM unit_effects WHERE {_OF_DOCUMENTS} ORDER BY abs(effect) DESC, outcome"
_COMMITMENTS = f"FROM commitments WHERE {_OF_DOCUMENTS}"
_FORECASTS = f"""SELECT example, reader, class_probabilities FROM _forecasts
    WHERE {_OF_DOCUMENTS} AND target = $target"""
_DOCUMENTS = """
    SELECT document, count(*) AS units FROM _futures
    WHERE run = $run AND document IN (SELECT document FROM _rollouts WHERE run = $run)
    GROUP BY document ORDER BY md5(document)"""
_FEATURED = """
    WITH effects AS (
        SELECT example, max(ci_low) AS ci_low FROM unit_effects JOIN _futures USING (run, example)
        WHERE run = $run AND outcome = coalesce(actual, outcome) GROUP BY example
    )
    SELECT document FROM _futures LEFT JOIN effects USING (example)
    WHERE run = $run AND document IN (SELECT document FROM commitments WHERE run = $run)
    GROUP BY document
    ORDER BY document NOT IN (SELECT document FROM _forecasts WHERE run = $run),
        count(*) FILTER (actual IN ($unfinished, $no_answer)) > 0,
        count(*) NOT BETWEEN $fewest AND $most,
        max(ci_low) DESC NULLS LAST, document
    LIMIT 1"""


@dataclass(frozen=True)
class WithInterval:
    """A probability or an effect, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Effect(WithInterval):
    """What a unit did to the probability of one outcome."""

    outcome: str
    significant: bool


@dataclass(frozen=True)
class BoundaryForecast:
    """The readers' probabilities, at one boundary, of the class that holds the real outcome."""

    outcomes: list[str]
    """The outcomes that the class holds."""
    by_reader: dict[str, float]


@dataclass(frozen=True)
class Boundary:
    """One boundary, and the unit that really followed it."""

    example: str
    paragraph: int
    reference: str
    labels: Row
    actual: str | None
    settles: bool
    rollouts: int
    """How many plain ones the probabilities rest on."""
    probabilities: dict[str, WithInterval]
    """By outcome, the likeliest first. The outcome `next` has none."""
    effects: list[Effect]
    """The largest first."""
    forecast: BoundaryForecast | None

    @property
    def main_effects(self) -> list[Effect]:
        """The significant effects, with that on the real outcome first.

        With two outcomes the second effect only mirrors the first, and is left out.
        """
        effects = [effect for effect in self.effects if effect.significant]
        effects.sort(key=lambda effect: effect.outcome != self.actual)
        return effects[:1] if len(self.effects) == 2 else effects


@dataclass(frozen=True)
class ResampledResponse:
    """One response, with what is known at each of its boundaries."""

    document: str
    prompt: str | None
    boundaries: list[Boundary]
    commitment: int | None
    """The index of the boundary that is its commitment point, if it has one."""
    committed_at: float | None
    """The share of its tokens that were written by then."""

    @property
    def has_curves(self) -> bool:
        return any(boundary.probabilities for boundary in self.boundaries)


class ResampledResponses:
    """The responses of a run that have rollouts."""

    def __init__(self, results: RunResults) -> None:
        self.results = results

    @cached_property
    def lengths(self) -> dict[str, int]:
        """The units of each, in the order of a hash of the ids, so that the first are a sample."""
        rows = fetch(self.results.db, _DOCUMENTS, {"run": self.results.run})
        return {row["document"]: row["units"] for row in rows}

    @cached_property
    def forecast(self) -> RunSource | None:
        """The forecast that was fitted to the rollouts, if the run has one."""
        for source in self.results.sources:
            if source.kind == "forecasts" and source.settings.get("futures"):
                return source
        return None

    @cached_property
    def featured(self) -> str | None:
        """The response in which a unit most clearly raised the probability of the real outcome.

        That goes by the lower end of the effect's interval. Before that, it prefers responses with
        a forecast, then those that are finished with an answer, and then those of
        `FEATURED_LENGTHS`.
        """
        fewest, most = FEATURED_LENGTHS
        limits = {"unfinished": UNFINISHED, "no_answer": NO_ANSWER, "fewest": fewest, "most": most}
        rows = fetch(self.results.db, _FEATURED, {"run": self.results.run} | limits)
        return rows[0]["document"] if rows else None

    def has_curve(self, document: str) -> bool:
        return bool(self._fetch(_COMMITMENTS, [document]))

    def load(self, documents: Sequence[str]) -> list[ResampledResponse]:
        """Return some of the responses, in the order given."""
        probabilities = self._by_example(_CURVES, documents)
        effects = self._by_example(_EFFECTS, documents)
        forecasts: dict[str, list[Row]] = defaultdict(list)
        if self.forecast:
            forecasts = self._by_example(_FORECASTS, documents, target=self.forecast.name)
        commitments = {row["document"]: row for row in self._fetch(_COMMITMENTS, documents)}
        responses = {}
        for document, group in groupby(self._fetch(_BOUNDARIES, documents), itemgetter("document")):
            rows = list(group)
            boundaries = []
            for row in rows:
                example = row["example"]
                forecast = self._forecast_at(row["actual"], forecasts[example])
                boundaries.append(
                    _boundary(row, probabilities[example], effects[example], forecast)
                )
            commitment = commitments.get(document, {})
            if commitment.get("outcome") == UNFINISHED:  # It had no outcome to commit to.
                commitment = {}
            responses[document] = ResampledResponse(
                document=document,
                prompt=rows[0]["prompt"],
                boundaries=boundaries,
                commitment=commitment.get("units"),
                committed_at=commitment.get("progress"),
            )
        return [responses[document] for document in documents]

    def _fetch(self, sql: str, documents: Sequence[str], **parameters: str) -> list[Row]:
        chosen = {"run": self.results.run, "documents": list(documents)}
        return fetch(self.results.db, sql, chosen | parameters)

    def _by_example(
        self, sql: str, documents: Sequence[str], **parameters: str
    ) -> dict[str, list[Row]]:
        rows_of_example = defaultdict(list)
        for row in self._fetch(sql, documents, **parameters):
            rows_of_example[row["example"]].append(row)
        return rows_of_example

    def _forecast_at(self, actual: str | None, rows: list[Row]) -> BoundaryForecast | None:
        if not rows or actual is None or self.forecast is None:
            return None
        settings = self.forecast.settings
        # Open answers have two classes: another answer, and the response's own.
        classes = [[], [actual]] if settings.get("open_answers") else settings["class_outcomes"]
        for index, outcomes in enumerate(classes):
            if actual in outcomes:
                by_reader = {row["reader"]: row["class_probabilities"][index] for row in rows}
                return BoundaryForecast(outcomes, by_reader)
        return None


def no_such_response(document: str | None, responses: Sequence[ResampledResponses]) -> PscError:
    """Return the error for a document that none of these runs has outcome curves of."""
    known = [of_run.featured for of_run in responses if of_run.featured]
    if not known:
        return PscError(
            "These results have no outcome curves to draw. `psc resample` makes them, with any "
            "outcome but `next`."
        )
    return PscError(
        f"The response {document!r} has no outcome curve. Name a document of the view "
        f"`commitments`, such as {known[0]!r}."
    )


def _boundary(
    row: Row, curve: list[Row], effects: list[Row], forecast: BoundaryForecast | None
) -> Boundary:
    labels = {name: value for name, value in row.items() if name not in BOUNDARIES_SCHEMA.names}
    return Boundary(
        example=row["example"],
        paragraph=row["paragraph"] or 0,
        reference=row["reference"] or "",
        labels=labels | {"section": row["section"], "turn": row["turn"]},
        actual=row["actual"],
        settles=bool(row["settles"]) and row["actual"] is not None,
        rollouts=curve[0]["n"] if curve else 0,
        probabilities={
            point["outcome"]: WithInterval(point["probability"], point["ci_low"], point["ci_high"])
            for point in curve
        },
        effects=[
            Effect(
                effect["effect"],
                effect["ci_low"],
                effect["ci_high"],
                effect["outcome"],
                effect["significant"],
            )
            for effect in effects
        ],
        forecast=forecast,
    )
