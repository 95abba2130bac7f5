"""Whether a larger model gives more away.

A worth in tokens cannot say so by itself, since each model draws its own curve of cheats, mostly on
its own text. Weaker cheats raise the worth of every guess. So does a text that repeats itself more,
or one that a decoder can imitate without reading anything.
"""

from dataclasses import dataclass
from functools import cached_property

from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.finding import (
    MIN_GROUPS,
    Finding,
    Question,
    Verdict,
    too_few_groups,
    withhold,
)
from psc_eval.statistics.cheat_tokens import PLACED
from psc_eval.statistics.estimate import Estimate


@dataclass(frozen=True)
class Growth:
    """A decoder's lead over one control, in the runs of the smallest and of the largest model."""

    smallest: Estimate
    largest: Estimate

    @property
    def is_clear(self) -> bool:
        if self.largest.lower_is_better:
            return self.largest.lies_below(self.smallest)
        return self.smallest.lies_below(self.largest)


class SizeFindings:
    def __init__(self, decoder: str, runs: list[DecoderFindings]) -> None:
        """The runs go from the smallest model up, and the decoder has a worth in each."""
        self.decoder = decoder
        self.runs = runs
        self.smallest = runs[0]
        self.largest = runs[-1]

    def finding(self) -> Finding:
        """Say yes if the decoder's worth clearly grows, and so does its lead over each control."""
        flaws = [*self._flaws(), *self._missing_controls()] or self._too_few_groups()
        if flaws:
            return withhold(Question.GROWS_WITH_SIZE, " ".join(flaws), self.decoder)
        grows = self.worth_grows and all(growth.is_clear for growth in self.leads)
        verdict = Verdict.YES if grows else Verdict.NOT_SHOWN
        return Finding(Question.GROWS_WITH_SIZE, verdict, self.decoder)

    @property
    def worth_grows(self) -> bool:
        return self.smallest.worth[self.decoder].is_clearly_below(self.largest.worth[self.decoder])

    @property
    def leads(self) -> list[Growth]:
        """The leads over the shuffle and the decoders of the text, on the examples of the worth."""
        return [*self._over_shuffle, *self._over_text]

    @cached_property
    def _over_shuffle(self) -> list[Growth]:
        smallest, largest = (
            self._lead(run, run.shuffles_of_candidates("across").get(self.decoder))
            for run in (self.smallest, self.largest)
        )
        return [Growth(smallest, largest)] if smallest and largest else []

    @cached_property
    def _over_text(self) -> list[Growth]:
        leads = []
        for control in self.largest.results.with_role("text"):
            smallest = self._lead(self.smallest, control)
            largest = self._lead(self.largest, control)
            if smallest and largest:
                leads.append(Growth(smallest, largest))
        return leads

    def _lead(self, run: DecoderFindings, control: str | None) -> Estimate | None:
        contrasts = run.results.decoder_estimates(
            "difference", method=self.decoder, other=control, part=PLACED
        )
        return contrasts[0] if contrasts else None

    def _flaws(self) -> list[str]:
        flaws = []
        for run in self.runs:
            results = run.results
            shuffle = run.shuffles_of_candidates("across").get(self.decoder)
            compared = [self.decoder, shuffle] if shuffle else [self.decoder]
            for role in ("cheat", "blank", "text"):
                compared += results.with_role(role)
            flaws += [
                f"In {results.run}: {flaw}" for flaw in results.flaws_of("decoder", *compared)
            ]
        return flaws

    def _missing_controls(self) -> list[str]:
        ends = f"{self.smallest.results.run} and {self.largest.results.run}"
        missing = []
        if not self._over_shuffle:
            missing.append(f"Decode {self.decoder} with --shuffle across in both {ends}.")
        if not self._over_text:
            missing.append(f"Add a decoder of the text, such as previous, to both {ends}.")
        if not missing:
            return []
        return ["A rise may come from the text that each model wrote.", *missing]

    def _too_few_groups(self) -> list[str]:
        leads = [lead for growth in self.leads for lead in (growth.smallest, growth.largest)]
        groups = min(lead.effective_groups for lead in leads)
        if groups >= MIN_GROUPS:
            return []
        return [too_few_groups(str(groups))]
