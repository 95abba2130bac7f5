"""How outcomes become coloured bands. The page's viewer and the paper's figure both draw these."""

from dataclasses import dataclass
from itertools import accumulate

from psc_core.internal import NO_ANSWER, UNFINISHED
from psc_eval.database.queries import fetch
from psc_eval.findings.responses import Boundary, ResampledResponse
from psc_eval.findings.run_results import RunResults
from psc_eval.report.wording import listed

OUTCOME_COLORS = ("#56b4e9", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#d55e00")
"""Okabe and Ito's colours for colour-blind readers, on all of which a black line shows."""
_SPARE_COLOR = "#0072b2"
"""For a response whose own outcome is rare in a run that shares its outcomes."""
_SHARED = 0.95
"""Outcomes are shared if a few that recur across responses hold this much of all rollouts."""
_RIVALS = 4
_RARE = 0.05
"""An open answer that never reaches this probability gets no band of its own."""
TRUTH_VALUES = {
    "correct": {"true": "right answer", "false": "wrong answer"},
    "matches": {"true": "a match", "false": "no match"},
    "mentions": {"true": "a match", "false": "no match"},
}
_TALLY = """
    SELECT outcome, sum(count) AS count, count(DISTINCT document) AS documents
    FROM outcome_curves WHERE run = ? GROUP BY outcome ORDER BY count DESC, outcome"""


@dataclass(frozen=True)
class Band:
    """One coloured band, whose width is an outcome's probability."""

    name: str
    color: str
    outcome: str | None = None
    """The band that gathers the rare outcomes has none."""
    hatched: bool = False


OTHER_BAND = Band("other", "#d9d9d9")
FIXED_BANDS = {
    NO_ANSWER: Band(NO_ANSWER, "#999999", NO_ANSWER),
    UNFINISHED: Band(UNFINISHED, "#ffffff", UNFINISHED, hatched=True),
}


@dataclass(frozen=True)
class Level:
    """The bands at one boundary."""

    edges: list[float]
    """Where each band ends. The last ends at 1."""
    low: float
    """With `high`, the 95% interval of the first band's edge."""
    high: float


@dataclass(frozen=True)
class Stack:
    """The bands beside one unit, from the boundary before it to the boundary after it."""

    order: list[int]
    """The indices of the response's bands, from left to right."""
    top: Level
    bottom: Level


class Palette:
    """The names and colours of a run's outcomes.

    Where responses share their outcomes, each has one colour throughout. With open answers, the
    first colour is a response's own answer, and the next are its likeliest rivals.
    """

    def __init__(self, results: RunResults, outcome: str) -> None:
        kind = outcome.partition(":")[0]
        self.noun = "final answer" if kind == "answer" else "outcome"
        self._names = TRUTH_VALUES.get(kind, {})
        self._shared_colors = _shared_colors(results)

    def name(self, outcome: str) -> str:
        return self._names.get(outcome, outcome)

    def bands(self, response: ResampledResponse) -> "Bands":
        """Return a response's bands: its real outcomes, their rivals, and then the remainder."""
        peaks = _peak_probabilities(response)
        leading = list(dict.fromkeys(_first_outcomes(response)))
        rivals = sorted(peaks.keys() - leading, key=lambda outcome: (-peaks[outcome], outcome))
        colors = self._shared_colors
        if not colors:
            common_rivals = [outcome for outcome in rivals if peaks[outcome] >= _RARE]
            colors = _colors_of_open_answers(leading, common_rivals)

        bands = []
        for outcome in leading:
            if outcome in FIXED_BANDS:
                bands.append(FIXED_BANDS[outcome])
            else:
                bands.append(Band(self.name(outcome), colors.get(outcome, _SPARE_COLOR), outcome))
        for outcome, color in colors.items():
            if outcome in rivals:
                bands.append(Band(self.name(outcome), color, outcome))
        if any(outcome not in colors and outcome not in FIXED_BANDS for outcome in rivals):
            bands.append(OTHER_BAND)
        bands += [band for outcome, band in FIXED_BANDS.items() if outcome in rivals]
        return Bands(response, bands, self)


def _peak_probabilities(response: ResampledResponse) -> dict[str, float]:
    """Return the highest probability that each outcome has at any boundary."""
    peaks: dict[str, float] = {}
    for boundary in response.boundaries:
        for outcome, probability in boundary.probabilities.items():
            peaks[outcome] = max(peaks.get(outcome, 0), probability.value)
    return peaks


def _colors_of_open_answers(leading: list[str], rivals: list[str]) -> dict[str, str]:
    answers = [outcome for outcome in leading + rivals if outcome not in FIXED_BANDS]
    colors = OUTCOME_COLORS[: _RIVALS + 1]
    # The first colour always means the response's own answer, even where it gave none.
    if leading and leading[0] in FIXED_BANDS:
        colors = colors[1:]
    return dict(zip(answers, colors, strict=False))


def _shared_colors(results: RunResults) -> dict[str, str]:
    """Return the colour of each common outcome, or nothing if each response has its own."""
    rows = fetch(results.db, _TALLY, [results.run])
    counts = {row["outcome"]: row["count"] for row in rows if row["outcome"] not in FIXED_BANDS}
    if counts.keys() <= {"true", "false"}:
        return {"true": OUTCOME_COLORS[0], "false": OUTCOME_COLORS[1]}
    recurring = {row["outcome"] for row in rows if row["documents"] > 1}
    common = [outcome for outcome in counts if outcome in recurring][: len(OUTCOME_COLORS)]
    if sum(counts[outcome] for outcome in common) < _SHARED * sum(counts.values()):
        return {}
    return dict(zip(sorted(common), OUTCOME_COLORS, strict=False))


def _first_outcomes(response: ResampledResponse) -> list[str]:
    """Return the outcome of the first band at each boundary, or nothing without curves.

    It is the real outcome, or if that is unknown the likeliest at the response's end.
    """
    if not response.has_curves:
        return []
    last = [boundary for boundary in response.boundaries if boundary.probabilities][-1]
    likeliest = next(iter(last.probabilities))
    actuals = [boundary.actual for boundary in response.boundaries]
    return [likeliest if actual is None else actual for actual in actuals]


class Bands:
    """The bands of one response."""

    def __init__(self, response: ResampledResponse, bands: list[Band], palette: Palette) -> None:
        self.response = response
        self.all = bands
        self.palette = palette
        self._indices = {band.outcome: index for index, band in enumerate(bands)}

    def index_of(self, outcome: str) -> int:
        """Return the index of the band that holds an outcome, or -1 if it is drawn in none."""
        if outcome in self._indices:
            return self._indices[outcome]
        is_folded = any(outcome in boundary.probabilities for boundary in self.response.boundaries)
        return self._indices[None] if is_folded else -1

    @property
    def forecast_of(self) -> str | None:
        """What the forecast is the probability of, if the response has one."""
        forecasts = [
            boundary.forecast for boundary in self.response.boundaries if boundary.forecast
        ]
        if not forecasts:
            return None
        outcomes = forecasts[0].outcomes
        if any(forecast.outcomes != outcomes for forecast in forecasts):
            return "the real outcome"
        if len(outcomes) > 2:
            return "the outcomes that are pooled with the real one"
        return listed([f"\u201c{self.palette.name(outcome)}\u201d" for outcome in outcomes])

    def stacks(self) -> list[Stack | None]:
        """Return the stack beside each unit. A response without curves has none."""
        boundaries = self.response.boundaries
        if not self.response.has_curves:
            return [None] * len(boundaries)
        following = [*boundaries[1:], None]
        return list(map(self._stack, boundaries, following, _first_outcomes(self.response)))

    def _stack(self, boundary: Boundary, following: Boundary | None, first: str) -> Stack:
        # A forecast of several outcomes together is to be read against the edge after them all.
        forecast = boundary.forecast.outcomes if boundary.forecast else []
        ranks = [(band.outcome != first, band.outcome not in forecast) for band in self.all]
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        top = self._level(boundary, order, first)
        if boundary.settles:
            return Stack(order, top, Level([1.0] * len(order), 1.0, 1.0))
        if following is None:
            return Stack(order, top, top)
        return Stack(order, top, self._level(following, order, first))

    def _level(self, boundary: Boundary, order: list[int], first: str) -> Level:
        widths = [0.0] * len(self.all)
        for outcome, probability in boundary.probabilities.items():
            widths[self.index_of(outcome)] += probability.value
        edges = list(accumulate(widths[index] for index in order))
        interval = boundary.probabilities[first]
        return Level(edges, interval.low, interval.high)
