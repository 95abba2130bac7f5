"""The chapter of a probe: how a score changes along a curve."""

from psc_core.internal import Row
from psc_eval.findings.probes import Curve, curves, curves_against_controls, has_small_sample
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, Chapter, answered
from psc_eval.report.chapters.maps import map_table
from psc_eval.report.excerpts import code
from psc_eval.report.names import INTERVALS, descriptions, metric_meaning, metric_title, x_label
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.transcripts import guesses_in_transcripts
from psc_eval.report.verdicts import BETTER, small_sample
from psc_eval.report.wording import in_brackets, listed, sentences, span, with_interval

_PAIRS = "Two prompts, A and B, ask for the same first {noun} and for different second ones. "
_PROBES = {
    "layers": (
        "Which layers carry the next {noun}'s topic?",
        _PAIRS + "At the break between the two, the first layers of the activations came from one "
        "prompt, and the rest from the other.",
    ),
    "tokens": (
        "At which token does the next {noun}'s topic appear?",
        "A response has two {noun}s on different topics. The activations of each token around the "
        "break between them were decoded.",
    ),
    "breaks": (
        "Does a break make the model turn to its next topic?",
        "A response has two {noun}s on different topics. A break was inserted before or after the "
        "true one, and decoded.",
    ),
    "steer": (
        "Do the activations at a break steer what the model writes next?",
        _PAIRS + "At the break between the two, the activations were moved towards those of the "
        "other prompt, and the model wrote on.",
    ),
    "horizon": (
        "How far ahead can the activations be read?",
        "Maps were fitted to predict {noun}s further and further ahead, from the activations and "
        "from the visible text.",
    ),
}
"""Each probe's question, and how it goes about it."""
_OTHER_PROBE = "How does the score change along each curve?", ""
_MOST_CURVES = 4


class ProbeChapter(Chapter):
    def __init__(self, results: RunResults) -> None:
        super().__init__(results)
        self._curves = curves(results)
        self._examples_a_point = span([point.n for curve in self._curves for point in curve.points])

    @property
    def topic(self) -> str:
        name = self.results.probe.get("name")
        return f"Probe {code(name)}" if name else "Curves"

    def answers(self) -> list[Answer]:
        results = self.results
        question, design = _PROBES.get(results.probe.get("name", ""), _OTHER_PROBE)
        comparisons = map(_against_control, curves_against_controls(results))
        against_controls = sentences(dict.fromkeys(comparisons))
        return answered(
            (question.format(noun=results.noun), self._shapes()),
            (WHAT_WAS_TESTED, self._tested(design.format(noun=results.noun))),
            ("Where does it differ from its control?", against_controls),
        )

    def _shapes(self) -> str:
        parts = []
        if self.results.probe.get("name"):
            parts.append(f"Here x stands for the {x_label(self.results)}.")
        single_points_last = sorted(self._curves, key=lambda curve: len(curve.points) == 1)
        parts += [_shape(curve) for curve in single_points_last[:_MOST_CURVES]]
        return sentences(parts) or "This run has no scores."

    def _tested(self, design: str) -> str:
        parts = [design]
        parts += [f"`{name}` {does}." for name, does in descriptions(self.results).items()]
        parts.append(metric_meaning(self.results))
        parts.append(f"Each point is a mean of {self._examples_a_point} examples.")
        if has_small_sample(self._curves):
            parts.append(small_sample())
        return sentences(parts)

    def tables(self) -> list[Table]:
        results = self.results
        columns = [
            {point.x or 0: in_brackets(point) for point in curve.points} for curve in self._curves
        ]
        xs = sorted({x for column in columns for x in column})
        rows: list[TableRow] = [[f"{x:zg}", *(column.get(x, "") for column in columns)] for x in xs]
        by_x = Table(
            "curves",
            f"By {x_label(results)}",
            f"Mean {metric_title(results)}, over {self._examples_a_point} examples a point. "
            + INTERVALS,
            [x_label(results), *map(self._column_name, self._curves)],
            rows,
        )
        return [table for table in (by_x, map_table(results)) if table.rows]

    def _column_name(self, curve: Curve) -> str:
        if not curve.condition:
            return curve.decoder
        if len(self.results.decoders) == 1:
            return curve.condition
        return f"{curve.condition}, {curve.decoder}"

    def transcripts(self, budget: int) -> Row | None:
        return guesses_in_transcripts(self.results, budget, curves=True)


def _shape(curve: Curve) -> str:
    lowest, highest = curve.lowest, curve.highest
    subject = f"The {highest.metric} of `{curve.decoder}`"
    if curve.condition:
        subject += f" against \u201c{curve.condition}\u201d"
    if len(curve.points) == 1:
        return f"{subject} is {with_interval(highest)}."
    ending = "." if curve.changes_clearly else ", which is no clear change."
    return (
        f"{subject} is highest at x = {highest.x or 0:zg}, with {with_interval(highest)}, and "
        f"lowest at x = {lowest.x or 0:zg}, with {with_interval(lowest)}{ending}"
    )


def _against_control(curve: Curve) -> str:
    if curve.flaws:
        withheld = f"The comparison of `{curve.decoder}` with `{curve.control}` is withheld."
        return sentences([withheld, *curve.flaws])
    clear = []
    for lead in (1, -1):
        xs = [f"{x:zg}" for x in curve.where_lead_is(lead)]
        if xs and len(curve.points) == 1:
            clear.append(BETTER[lead])
        elif xs:
            clear.append(f"{BETTER[lead]} at x = {listed(xs)}")
    comparison = ", and ".join(clear) or BETTER[0]
    sentence = f"`{curve.decoder}` is {comparison}, compared with `{curve.control}`."
    if curve.condition:
        return f"Against \u201c{curve.condition}\u201d, {sentence}"
    return sentence
