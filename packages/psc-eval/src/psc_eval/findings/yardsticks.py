"""How far the best decoder is from the copy of the previous unit, and from the largest cheat."""

from functools import cached_property

from psc_core.internal import Row
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.decoders import YARDSTICK_PARTS
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import COPY_READER

PARTS = ("all", *YARDSTICK_PARTS)


class Yardsticks:
    """These are plain comparisons, and no verdict rests on them."""

    def __init__(self, results: RunResults) -> None:
        self.results = results
        candidates = results.with_role("activations") if results.measures_closeness else []
        self.best = candidates[0] if candidates else None
        """The best decoder that sees only the activations."""
        scored = [results.decoders[name] for name in sorted(results.scores)]
        copies = [
            decoder.name for decoder in scored if (decoder.family or decoder.name) == COPY_READER
        ]
        self.copy = copies[0] if copies else None
        cheats = [decoder for decoder in scored if decoder.true_tokens and not results.has_ceiling]
        cheats.sort(key=lambda cheat: -(cheat.true_tokens or 0))
        self.cheat = cheats[0].name if cheats else None

    def contrasts(self, yardstick: str | None) -> dict[str, Estimate]:
        """Return the best decoder minus a yardstick in each of `PARTS`, if that is fair."""
        if not (self.best and yardstick) or self.results.flaws_of("decoder", self.best, yardstick):
            return {}
        contrasts = self.results.decoder_estimates(
            "difference", method=self.best, other=yardstick, other_run=None
        )
        by_part = {contrast.part or "all": contrast for contrast in contrasts}
        return {part: by_part[part] for part in PARTS if part in by_part}

    @cached_property
    def perplexity_ratios(self) -> dict[str, float]:
        """By decoder, its median perplexity over that of `continuation`."""
        if "perplexity" not in self.results.metrics:
            return {}
        return {row["decoder"]: row["ratio"] for row in self.results.view("perplexity_ratios")}

    @cached_property
    def training_curves(self) -> dict[str, list[Row]]:
        """By full fit, its rows of the view `training_curve`, from the fewest examples up."""
        results = self.results
        if not any(decoder.full_fit for decoder in results.decoders.values()):
            return {}
        rows = results.view("training_curve", "metric = ? AND n > 0", results.metric)
        curves: dict[str, list[Row]] = {}
        for row in sorted(rows, key=lambda row: row["training_examples"]):
            if not results.flaws_of("decoder", row["decoder"]):
                curves.setdefault(row["full_fit"], []).append(row)
        return curves

    def on_training_curve(self, statistic: str, decoder: str | None) -> Estimate | None:
        """Return a decoder's `mean` on the curve's examples, or its `difference` from the copy."""
        other = self.copy if statistic == "difference" else None
        estimates = self.results.decoder_estimates(
            statistic, part="training", method=decoder, other=other
        )
        return estimates[0] if estimates else None
