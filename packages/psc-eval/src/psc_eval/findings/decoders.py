"""What a comparison of decoders shows."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor

from psc_eval.database.queries import fetch
from psc_eval.findings.contest import ContestFindings, least_lead
from psc_eval.findings.finding import Finding, Question, after, in_order, judge, withhold
from psc_eval.findings.peer_fits import beyond_peer_fits, peer_fits
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.findings.yardsticks import Yardsticks
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import COPY_READER

_MOST_CHEATS_TO_ADD = 4


@dataclass(frozen=True)
class Worth:
    """A decoder's cheat tokens, with the scale that the run's cheats draw."""

    tokens: Estimate
    measured: tuple[int, ...]
    """The K of each cheat, in order."""

    @property
    def least(self) -> int:
        return self.measured[0]

    @property
    def most(self) -> int:
        return self.measured[-1]

    @property
    def cheats_to_add(self) -> list[int]:
        """Some of the Ks in its interval that were not measured, if there are several."""
        low, high = self.tokens.ci_low, self.tokens.ci_high
        if low is None or high is None:
            return []
        inside = range(ceil(low), floor(high) + 1)
        missing = [k for k in inside if k not in self.measured]
        if len(missing) < 2:
            return []
        return missing[:: ceil(len(missing) / _MOST_CHEATS_TO_ADD)]

    @property
    def reaches_the_end(self) -> bool:
        """Whether it may truly be higher than the scale can show."""
        return (self.tokens.ci_high or self.tokens.value or 0) >= self.most


@dataclass(frozen=True)
class Gain:
    """A decoder minus one of its controls."""

    control: str
    """`context`, `shuffled across` or `shuffled within`."""
    contrast: Estimate


@dataclass(frozen=True)
class Ceiling:
    """What one rollout scores against the others, in a run that is scored against rollouts."""

    decoder: str
    examples: int
    rollouts: float
    """The mean number that an example has."""
    max_rollouts: int | None
    """The most of these that the scorer of the run's metric has used."""


class DecoderFindings:
    def __init__(self, results: RunResults) -> None:
        self.results = results
        self.candidates = results.with_role("activations")
        """The decoders that see only the activations, the best first."""
        self.contest = ContestFindings(results)
        self.peer_fits = peer_fits(results)
        """The decoders that were trained on a peer. If there are any, they answer `beyond_peer`."""

    @cached_property
    def yardsticks(self) -> Yardsticks:
        return Yardsticks(self.results)

    @cached_property
    def gains(self) -> list[Gain]:
        """The contrasts that isolate the activations, without those that a flaw makes unfair."""
        results = self.results
        rows = results.view("activation_gain", f"metric = ? AND {OFF_CURVE}", results.metric)
        rows.sort(key=lambda row: list(results.decoders).index(row["decoder"]))
        return [
            Gain(row["control"], results.contrasts[row["decoder"], row["other"]])
            for row in rows
            if not results.flaws_of("decoder", row["decoder"], row["other"])
        ]

    @cached_property
    def worth(self) -> dict[str, Worth]:
        """The cheat tokens of each decoder that can fairly be placed among the cheats."""
        results = self.results
        cheats = {name: decoder.true_tokens for name, decoder in results.decoders.items()}
        ks = {name: k for name, k in cheats.items() if k is not None}
        return {
            tokens.method: Worth(tokens, tuple(sorted(set(ks.values()))))
            for tokens in results.decoder_estimates("cheat_tokens")
            if not results.flaws_of("decoder", tokens.method, *ks)
        }

    @cached_property
    def ceiling(self) -> Ceiling | None:
        """None if the guesses are scored against the true units."""
        results = self.results
        names = [name for name, decoder in results.decoders.items() if decoder.role == "ceiling"]
        if not names:
            return None
        [size] = fetch(
            results.db,
            """SELECT count(*) AS examples, avg(units) AS rollouts FROM _next_units
            WHERE run = ? AND place = 1""",
            [results.run],
        )
        limits = [settings["max_rollouts"] for settings in results.scorer_settings(results.metric)]
        return Ceiling(names[0], size["examples"], size["rollouts"], limits[0] if limits else None)

    def published(self) -> list[Finding]:
        """Return the rows of the view `findings`: the three questions, asked in order."""
        beyond_peer = self.contest.beyond_peer()
        if self.peer_fits:
            beyond_peer = beyond_peer_fits(self.results, beyond_peer)
        return in_order([self._readable(), self.contest.beyond_text(), beyond_peer])

    def finding(self, question: Question) -> Finding:
        return next(finding for finding in self.published() if finding.question == question)

    def _readable(self) -> Finding:
        """Judge the best candidate against its shuffle, or else the contest's reader against its.

        A blank is no control, since another prompt's activations beat it too.
        """
        finding = self._against_shuffle(Question.READABLE, "across")
        if finding:
            return finding
        flaws = self.results.flaws_of("decoder", *self.candidates, *self._shuffles("across"))
        if self.contest.means and not flaws:
            return self.contest.readable()
        best = self.candidates[0] if self.candidates else None
        return withhold(Question.READABLE, " ".join(flaws) or self._why_not_compared(), best)

    def _why_not_compared(self) -> str:
        results = self.results
        if not results.scores:
            return "The run has no scores yet, or no example that all its decoders were given."
        if not results.measures_closeness:
            return (
                f"No score measures how near a guess is to the true {results.noun}. Add -s cosine."
            )
        if not self.candidates:
            return (
                f"No decoder with a {results.metric} score has declared that it reads only the "
                "activations."
            )
        return (
            "No decoder of the activations has a control. Decode one again with --shuffle across, "
            "and otherwise in the same way."
        )

    def particular(self) -> Finding | None:
        """Judge the best candidate against its shuffle within the response, if there is one."""
        finding = self._against_shuffle(Question.PARTICULAR, "within")
        if finding is None:
            return None
        return after(self.finding(Question.READABLE), finding)

    def _against_shuffle(self, question: Question, shuffle: str) -> Finding | None:
        """Judge the candidates that the folds chose. A flaw in any that took part withholds it."""
        chosen = self.results.decoder_estimates("chosen", part=shuffle)
        if not chosen or not self.results.measures_closeness:
            return None
        pairs = self.shuffles_of_candidates(shuffle)
        flaws = self.results.flaws_of("decoder", *pairs, *pairs.values())
        return judge(question, chosen[0].method, chosen, flaws)

    def shuffles_of_candidates(self, shuffle: str) -> dict[str, str]:
        """Return the shuffle, `across` or `within`, of each candidate that has one."""
        shuffles = self._shuffles(shuffle)
        pairs = {}
        for name in self.results.decoders:
            controls = self.results.controls_of(name, "decoder").keys() & shuffles
            if controls and self.results.decoders[name].role == "activations":
                pairs[name] = min(controls)
        return pairs

    def _shuffles(self, shuffle: str) -> list[str]:
        return [name for name, method in self.results.decoders.items() if method.shuffle == shuffle]

    def against_text(self) -> list[Estimate]:
        """Return the fair contrasts of decoded text with that of the decoders of the text.

        They are the best candidate's with the best of those, and a joint decoder's with its twin.
        They decide nothing: such decoders are too weak to stand for all that the text gives.
        """
        contrasts = []
        for name in self.candidates[:1]:
            contrasts += self.fair_contrasts(name, self.results.with_role("text"))[:1]
        with_twins = [gain.contrast for gain in self.gains if gain.control == "context"]
        return contrasts + with_twins[:1]

    def lead_of_the_copy(self) -> Estimate | None:
        """Return `previous` minus the best decoder that sees the activations, if it beats all."""
        results = self.results
        readers = [*self.candidates, *results.with_role("joint")]
        for name in results.with_role("text"):
            family = results.decoders[name].family or name
            if family == COPY_READER and results.measures_closeness:
                contrasts = (results.contrasts.get((name, reader)) for reader in readers)
                return least_lead([contrast for contrast in contrasts if contrast])
        return None

    def ranking(self) -> list[str]:
        """Rank the decoders of a run without candidates: the undeclared ones, if it has any."""
        scored = [self.results.decoders[name] for name in self.results.scores]
        undeclared = [decoder for decoder in scored if not decoder.inputs]
        honest = [decoder for decoder in scored if decoder.role not in ("cheat", "ceiling")]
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

    def fair_contrasts(self, decoder: str, others: list[str]) -> list[Estimate]:
        """Return a decoder's contrasts with some others, without those that a flaw spoils."""
        results = self.results
        return [
            results.contrasts[decoder, other]
            for other in others
            if (decoder, other) in results.contrasts
            and not results.flaws_of("decoder", decoder, other)
        ]
