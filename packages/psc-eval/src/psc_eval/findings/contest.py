"""What the contest shows: whether the activations add to the text, and beyond which opponents."""

from functools import cached_property

from psc_eval.findings.finding import Finding, Question, judge, withhold
from psc_eval.findings.run_results import RunMethod, RunResults
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import COPY_READER, JOINT_READER, MAIN_READER, TEXT_READER

_ORDER = (
    JOINT_READER,
    "text+peer",
    "text+untrained",
    TEXT_READER,
    COPY_READER,
    MAIN_READER,
    "shuffled",
)
_NO_CONTEST = (
    "This run has no contest. Make one with `psc contest STORE -o contest.parquet`, and add it "
    "with `psc eval contest.parquet`."
)
_OPPONENTS = {"untrained": "an untrained model", "peer": "a peer", "shuffled": "a shuffle"}


class ContestFindings:
    """The verdicts of a run's contest. Without a contest, each is withheld."""

    def __init__(self, results: RunResults) -> None:
        self.results = results
        recorded = [source.settings for source in results.sources if source.kind == "contest"]
        self.settings = recorded[0] if recorded else {}
        means = results.estimates(kind="contest", statistic="mean")
        self.means = {mean.method: mean for mean in means if mean.n}
        """Each reader's mean cosine. It is empty if the run has no contest."""

    @cached_property
    def readers(self) -> dict[str, RunMethod]:
        """The readers in the order in which they are shown."""
        methods = {method.name: method for method in self.results.methods_of("contest")}
        names = [name for name in dict.fromkeys([*_ORDER, *methods]) if name in self.means]
        return {name: methods[name] for name in names}

    @cached_property
    def flaws(self) -> list[str]:
        """The reasons for which none of its comparisons is fair."""
        return [*self._withheld("all"), *self.results.flaws_of("contest", *self.readers)]

    def _withheld(self, question: str) -> list[str]:
        """Return the reason, if any, for which the contest itself has withheld a question."""
        reason = (self.settings.get("withheld") or {}).get(question)
        return [reason] if reason else []

    def contrast(self, reader: str, other: str) -> Estimate | None:
        contrasts = self.results.estimates(
            kind="contest", statistic="difference", method=reader, other=other
        )
        return contrasts[0] if contrasts else None

    def readable(self) -> Finding:
        return self._judge(Question.READABLE, MAIN_READER, "shuffled")

    def beyond_text(self) -> Finding:
        """Judge the joint reader against the untrained model's, and against the text alone."""
        return self._judge(
            Question.BEYOND_TEXT, JOINT_READER, "untrained", also_against=TEXT_READER
        )

    def beyond_peer(self) -> Finding:
        return self._judge(Question.BEYOND_PEER, JOINT_READER, "peer")

    def _judge(self, question: Question, reader: str, role: str, also_against: str = "") -> Finding:
        if not self.means:
            return withhold(question, _NO_CONTEST)
        flaws = [*self.flaws, *self._withheld(question)]
        roles = self.results.controls_of(reader, "contest")
        controls = [name for name in roles if roles[name] == role]
        if also_against:
            controls.append(also_against)
        contrasts = [contrast for name in controls if (contrast := self.contrast(reader, name))]
        if role not in roles.values() or len(contrasts) < len(controls):
            missing = f"The contest lacks the comparison with {_OPPONENTS[role]}. Run it again."
            return withhold(question, " ".join(flaws) or missing, reader)
        return judge(question, reader, contrasts, flaws)

    def lead_of_the_copy(self) -> Estimate | None:
        """Return the copy of the previous unit minus the best other reader, if it beats all."""
        if self.flaws:
            return None
        contrasts = [
            self.contrast(COPY_READER, other) for other in self.readers if other != COPY_READER
        ]
        return least_lead([contrast for contrast in contrasts if contrast])


def least_lead(contrasts: list[Estimate]) -> Estimate | None:
    """Return the narrowest of a method's contrasts, if it is clearly ahead in all of them."""
    if not contrasts or any(contrast.lead <= 0 for contrast in contrasts):
        return None
    return min(contrasts, key=lambda contrast: contrast.merit)
