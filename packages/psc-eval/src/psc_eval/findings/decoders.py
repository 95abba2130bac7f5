"""What a comparison of decoders shows."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from psc_eval.findings.finding import Finding, Question, Verdict, judge
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.statistics.estimate import Estimate


@dataclass(frozen=True)
class Worth:
    """A decoder's cheat tokens, with the ends of the scale that the run's cheats draw."""

    tokens: Estimate
    least: int
    most: int

    @property
    def reaches_the_end(self) -> bool:
        """Whether it may truly be higher than the scale can show."""
        return (self.tokens.ci_high or self.tokens.value or 0) >= self.most

    def is_clearly_below(self, other: "Worth") -> bool:
        return self.tokens.lies_below(other.tokens) and not self.reaches_the_end


@dataclass(frozen=True)
class Gain:
    """A decoder minus one of its controls."""

    control: str
    """`context`, `shuffled across` or `shuffled within`."""
    contrast: Estimate


class DecoderFindings:
    def __init__(self, results: RunResults) -> None:
        self.results = results
        self.candidates = results.with_role("activations")
        """The decoders that see only the activations, the best first."""

    @cached_property
    def gains(self) -> list[Gain]:
        """The contrasts that isolate the activations, in the order of their decoders."""
        results = self.results
        rows = results.view("activation_gain", f"metric = ? AND {OFF_CURVE}", results.metric)
        rows.sort(key=lambda row: list(results.decoders).index(row["decoder"]))
        return [
            Gain(row["control"], results.contrasts[row["decoder"], row["other"]]) for row in rows
        ]

    @cached_property
    def worth(self) -> dict[str, Worth]:
        cheats = (decoder.true_tokens for decoder in self.results.decoders.values())
        ks = [k for k in cheats if k is not None]
        estimates = self.results.decoder_estimates("cheat_tokens")
        return {tokens.method: Worth(tokens, min(ks), max(ks)) for tokens in estimates}

    def readable(self) -> Finding:
        """Judge the best candidate that has a control: a shuffle across prompts, or a blank."""
        for name in self.candidates:
            contrasts = self._gains_of(name, "shuffled across") or self._against(name, "blank")
            if contrasts:
                return judge(Question.READABLE, name, contrasts[:1])
        return judge(Question.READABLE, self.candidates[0], [])

    def beyond_text(self) -> Finding:
        """Judge the best candidate against every decoder of the text."""
        best = self.candidates[0]
        finding = judge(Question.BEYOND_TEXT, best, self._against(best, "text"))
        if finding.verdict in (Verdict.YES, Verdict.NO_CONTROL):
            return finding
        joint = self.adds_to_text()
        if joint and joint.verdict == Verdict.YES:
            return replace(finding, verdict=Verdict.ONLY_JOINTLY)
        return finding

    def adds_to_text(self) -> Finding | None:
        """Judge the best decoder of both inputs against its twins that read only the text."""
        for name in self.results.decoders:
            contrasts = self._gains_of(name, "context")
            if contrasts:
                contrasts.sort(key=lambda contrast: contrast.merit)
                return judge(Question.ADDS_TO_TEXT, name, contrasts)
        return None

    def particular(self) -> Finding | None:
        """Judge the best candidate that has a shuffle within its response."""
        for name in self.candidates:
            contrasts = self._gains_of(name, "shuffled within")
            if contrasts:
                return judge(Question.PARTICULAR, name, contrasts[:1])
        return None

    def against_twin(self, finding: Finding) -> Estimate | None:
        """Return the contrast of a finding's decoder with the same decoder reading the text.

        There is none for a map, whose twin `adds_to_text` speaks of.
        """
        if self.results.decoders[finding.method].family == "map":
            return None
        twins = self.results.controls_of(finding.method, "decoder")
        for contrast in self._against(finding.method, "text"):
            if contrast.other in twins and contrast.other != finding.control:
                return contrast
        return None

    def ranking(self) -> list[str]:
        """Rank the decoders of a run without candidates: the undeclared ones, if it has any."""
        scored = [self.results.decoders[name] for name in self.results.scores]
        undeclared = [decoder for decoder in scored if not decoder.inputs]
        honest = [decoder for decoder in scored if decoder.role != "cheat"]
        return self.results.ranked(decoder.name for decoder in undeclared or honest or scored)

    def shared_means(self) -> dict[str, Estimate]:
        """Return the means on the examples that no decoder skipped, if those are fewer than all."""
        shared = self.results.decoder_estimates("mean", part="shared")
        left_out_of_all = min((mean.left_out for mean in self.results.scores.values()), default=0)
        if min((mean.left_out for mean in shared), default=0) <= left_out_of_all:
            return {}
        return {mean.method: mean for mean in shared}

    def failures(self) -> Counter[str]:
        """Count the failed or missing scores of each metric that has any."""
        failures: Counter[str] = Counter()
        for mean in self.results.means.values():
            failures[mean.metric] += mean.failed
        return Counter({metric: count for metric, count in failures.items() if count})

    def _gains_of(self, decoder: str, control: str) -> list[Estimate]:
        gains = (gain for gain in self.gains if gain.control == control)
        return [gain.contrast for gain in gains if gain.contrast.method == decoder]

    def _against(self, decoder: str, role: str) -> list[Estimate]:
        """Return a decoder's contrasts with all those of a role, the best of those first."""
        contrasts = self.results.contrasts
        others = self.results.with_role(role)
        return [contrasts[decoder, other] for other in others if (decoder, other) in contrasts]
