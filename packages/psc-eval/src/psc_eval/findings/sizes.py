"""Whether a larger model gives more away.

A worth in tokens cannot say so by itself, since each model draws its own curve of cheats, mostly on
its own text. Weaker cheats raise the worth of every guess. So does a text that repeats itself more,
or one that a decoder can imitate without reading anything.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.finding import (
    MIN_GROUPS,
    Finding,
    Question,
    Verdict,
    too_few_groups,
    withhold,
)
from psc_eval.findings.run_results import NEARLY_ALL
from psc_eval.statistics.cheat_tokens import PLACED
from psc_eval.statistics.estimate import Estimate


@dataclass(frozen=True)
class Gap:
    """A decoder minus one control, in the runs of the smallest and of the largest model."""

    in_smallest: Estimate
    in_largest: Estimate

    @property
    def improves(self) -> bool:
        """Whether the decoder clearly gains on the control, even if it stays behind."""
        if self.in_largest.lower_is_better:
            return self.in_largest.lies_below(self.in_smallest)
        return self.in_smallest.lies_below(self.in_largest)


class SizeFindings:
    def __init__(self, decoder: str, runs: list[DecoderFindings]) -> None:
        """The runs go from the smallest model up, and the decoder has a worth in each."""
        self.decoder = decoder
        self.runs = runs
        self.smallest = runs[0]
        self.largest = runs[-1]

    def finding(self) -> Finding:
        """Say yes if the worth clearly grows and never clearly falls, and the controls agree."""
        reasons = self._reasons_to_withhold
        if reasons:
            return withhold(Question.GROWS_WITH_SIZE, " ".join(reasons), self.decoder)
        has_trend = self.worth_grows and not self.falls
        controls_agree = self.beats_its_shuffle and all(gap.improves for gap in self.gaps)
        verdict = Verdict.YES if has_trend and controls_agree else Verdict.NOT_SHOWN
        return Finding(Question.GROWS_WITH_SIZE, verdict, self.decoder)

    # The evidence. It needs runs for which the verdict is not withheld.

    @property
    def worth_grows(self) -> bool:
        return self._tokens(self.smallest).lies_below(self._tokens(self.largest))

    @property
    def falls(self) -> list[tuple[str, str]]:
        """The pairs of runs in which the larger model's worth is clearly the lower."""
        return [
            (smaller.results.run, larger.results.run)
            for smaller, larger in combinations(self.runs, 2)
            if self._tokens(larger).lies_below(self._tokens(smaller))
        ]

    @property
    def beats_its_shuffle(self) -> bool:
        """Whether the decoder reads anything at all from the largest model."""
        over_shuffle, *_ = self.gaps
        return over_shuffle.in_largest.lead == 1

    @cached_property
    def gaps(self) -> list[Gap]:
        """The gap to the shuffle, and then those to the decoders of the text."""
        in_smallest = self._contrasts(self.smallest)
        in_largest = self._contrasts(self.largest)
        return [Gap(*pair) for pair in zip(in_smallest, in_largest, strict=True)]

    def _tokens(self, run: DecoderFindings) -> Estimate:
        return run.worth[self.decoder].tokens

    def _contrasts(self, run: DecoderFindings) -> list[Estimate]:
        """Return the decoder minus each control, on the examples that the cheats answered too."""
        contrasts = []
        for control in self._controls(run):
            contrasts += run.results.decoder_estimates(
                "difference", method=self.decoder, other=control, part=PLACED
            )
        return contrasts

    def _controls(self, run: DecoderFindings) -> list[str]:
        shuffle = self._shuffle(run)
        return [shuffle, *_text_decoders(run)] if shuffle else _text_decoders(run)

    def _shuffle(self, run: DecoderFindings) -> str | None:
        return run.shuffles_of_candidates("across").get(self.decoder)

    # What makes the comparison unfair

    @cached_property
    def _reasons_to_withhold(self) -> list[str]:
        reasons = [
            *self._flaws_within_runs(),
            *self._unlike_cheats(),
            *self._unlike_recipes(),
            *self._missing_controls(),
            *self._missing_examples(),
        ]
        if reasons:
            return reasons
        contrasts = [*self._contrasts(self.smallest), *self._contrasts(self.largest)]
        groups = min(contrast.effective_groups for contrast in contrasts)
        return [too_few_groups(str(groups))] if groups < MIN_GROUPS else []

    def _flaws_within_runs(self) -> Iterator[str]:
        for run in self.runs:
            results = run.results
            cheats = [*results.with_role("blank"), *results.with_role("cheat")]
            for flaw in results.flaws_of("decoder", self.decoder, *self._controls(run), *cheats):
                yield f"In {results.run}: {flaw}"

    def _unlike_cheats(self) -> Iterator[str]:
        scales = {run.worth[self.decoder].measured for run in self.runs}
        if len(scales) > 1:
            yield (
                "The runs have different cheats, so their worths have other scales and other "
                "examples. Give every run the same ones, and blank."
            )

    def _unlike_recipes(self) -> Iterator[str]:
        smallest, largest = self.smallest.results, self.largest.results
        for name in (self.decoder, *_text_decoders(self.largest)):
            changes = smallest.changes_of_recipe(name, largest)
            if changes:
                yield (
                    f"{name} was made by different recipes in {smallest.run} and {largest.run} "
                    f"({'; '.join(changes)}), so a rise need not be the model's."
                )

    def _missing_controls(self) -> Iterator[str]:
        ends = self.smallest, self.largest
        both = f"both {self.smallest.results.run} and {self.largest.results.run}"
        advice = []
        if not all(self._shuffle(run) for run in ends):
            advice.append(f"Decode {self.decoder} with --shuffle across in {both}.")
        of_smallest, of_largest = (set(_text_decoders(run)) for run in ends)
        if of_smallest != of_largest:
            unmatched = ", ".join(sorted(of_smallest ^ of_largest))
            advice.append(f"Give {both} the same decoders of the text. Only one has {unmatched}.")
        elif not of_largest:
            advice.append(f"Add a decoder of the text, such as previous, to {both}.")
        if advice:
            yield " ".join(["A rise may come from the text that each model wrote.", *advice])

    def _missing_examples(self) -> Iterator[str]:
        for run in (self.smallest, self.largest):
            name = run.results.run
            scored = self._tokens(run).n
            most = max(worth.tokens.n for worth in run.worth.values())
            if scored < NEARLY_ALL * most:
                yield (
                    f"In {name}, {self.decoder} has a score for only {scored:,} of {most:,} "
                    "examples that the cheats answered, and those may be the easier ones."
                )
            paired = {contrast.other for contrast in self._contrasts(run)}
            for control in self._controls(run):
                if control not in paired:
                    yield (
                        f"In {name}, {control} shares no example with {self.decoder} and the "
                        "cheats. Decode them all on the same examples."
                    )


def _text_decoders(run: DecoderFindings) -> list[str]:
    return sorted(run.results.with_role("text"))
