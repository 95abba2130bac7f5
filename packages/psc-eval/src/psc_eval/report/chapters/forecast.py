"""The chapter of a forecast: what it found, in words that follow its intervals."""

from collections.abc import Iterable
from itertools import takewhile
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtrit

from psc_core.kit import Row
from psc_eval.database.queries import fetch
from psc_eval.report.chapters.chapter import TESTED, Answer, Chapter, answered
from psc_eval.report.findings import Findings
from psc_eval.report.names import FORECAST_METRICS, INTERVALS, READERS, explain_metric
from psc_eval.report.tables import Table
from psc_eval.report.transcripts import forecasts_in_transcripts
from psc_eval.report.wording import estimate, sentences, with_interval

if TYPE_CHECKING:
    from psc_eval.report.figures.plate import Plate

_FEW_GROUPS = 20
_TARGETS = {
    "remaining": "the number of tokens that are left to write",
    "last": "whether the next {noun} is the last",
    "kind": "whether the next {noun} is the first, a heading or body text",
    "matches": "whether the rest of the response matches the pattern",
    "correct": "whether the response gives the right answer",
}


class Verdict(Chapter):
    def __init__(self, found: Findings, target: str) -> None:
        super().__init__(found)
        self.target, wanted = target, ("forecasts", target)
        [self.settings] = (r["settings"] for r in found.sources if (r["kind"], r["name"]) == wanted)
        self.classes: list[str] = self.settings["classes"]
        rows = self.view("forecasts")
        self.metrics = [
            name for name in FORECAST_METRICS if any(row["metric"] == name for row in rows)
        ]
        self.results = {(row["reader"], row["metric"]): row for row in rows}
        self._gains = {
            (r["reader"], r["other"], r["metric"]): r for r in self.view("forecast_gain")
        }
        order = {name: place for place, name in enumerate(READERS)}
        self.readers = sorted({row["reader"] for row in rows}, key=lambda r: (order.get(r, 9), r))

    def view(self, name: str, where: str = "true") -> list[Row]:
        return self.found.view(name, f"target = ? AND {where}", self.target)

    def examples(self, columns: str, where: str = "true") -> list[Row]:
        sql = f"SELECT {columns} FROM forecast_examples WHERE run = ? AND target = ? AND {where}"
        return fetch(self.found.db, sql, [self.found.run, self.target])

    @property
    def subject(self) -> str:
        """What is forecast."""
        if len(self.classes) == 2 and self.classes[1] != "true":
            return f"{self.target} = {self.classes[1]}"
        return self.target

    def _result(self, reader: str) -> Row:
        return self.results[reader, self.metrics[0]]

    def _gain(self, reader: str, other: str) -> Row:
        return self._gains[reader, other, self.metrics[0]]

    @property
    def _controls(self) -> list[str]:
        """The readers of the text alone, the best first."""
        names = [name for name in self.readers if self._result(name)["reads"] == "context"]
        return sorted(names, key=lambda name: -self._result(name)["value"])

    def _beats_text(self, reader: str) -> bool:
        """It must beat every one of them, so that picking the best adds no luck."""
        leads = (self._gain(reader, other)["ci_low"] or 0 for other in self._controls)
        return self._result(reader)["above_chance"] and min(leads) > 0

    def answers(self) -> list[Answer]:
        question = f"Can {self.subject} be forecast?"
        if not self.results:
            return answered((question, "This run cannot say, since it was interrupted."))
        return answered(
            (question, self._can_be_forecast()),
            ("Do the activations beat the visible text?", self._against_text()),
            ("Do they beat another model's?", self._against_model()),
            ("How early?", self._how_early()),
            ("Does the model use this direction?", self._cause()),
            (TESTED, self._tested()),
        )

    def _tested(self) -> str:
        noun, model = self.found.noun, self.settings["model"]["name"]
        what = "your label {label}"
        name, colon, _ = self.target.partition(":")
        spelt_as_built_in = name in _TARGETS and bool(colon) == (name in ("matches", "correct"))
        if self.settings.get("built_in", spelt_as_built_in):
            what = _TARGETS[name]
        return (
            f"The activations are those of {model} at each boundary, which is the last token "
            f"before a {noun}. There, "
            f"{len(self.readers)} readers forecast {what.format(noun=noun, label=self.subject)}. "
            "Each is a linear fit to what it reads. A group is the responses to one prompt, and no "
            f"test group was used to fit or tune a reader. {explain_metric(self.metrics[0])}"
        )

    def _can_be_forecast(self) -> str:
        own, text = self._result("activations"), self._result(self._controls[0])
        word = "Yes." if own["above_chance"] else "Not clearly."
        if text["above_chance"] and not own["above_chance"]:
            word = "From the text, but not clearly from the activations."
        groups, rarer = own["groups"], ""
        if len(self.classes) == 2:
            counts = self.examples('true_class, count(DISTINCT "group") AS n', "true GROUP BY 1")
            name, groups = min((tuple(row.values()) for row in counts), key=itemgetter(1, 0))
            rarer = f" It is {name} in {groups:,} of them."
        where = " or ".join(self.settings["hold_out"])
        return (
            f"{word} The {FORECAST_METRICS[own['metric']]} of the activations is "
            f"{with_interval(own, 'value')}, where chance is {own['chance']:.2f}. "
            f"That is on {own['n']:,} test boundaries of "
            f"{own['groups']:,} groups{f' with {where}, none of them trained on' * bool(where)}."
            + rarer
            + " So few groups can show only a large effect." * (groups < _FEW_GROUPS)
        )

    def _against_text(self) -> str:
        best = self._controls[0]
        gain, joint = self._gain("activations", best), self._gain("both", best)
        word = "No, the text does better." if (gain["ci_high"] or 0) < 0 else "Not clearly."
        if self._beats_text("activations"):
            word = "Yes."
        elif gain["difference"] <= 0 and word == "Not clearly.":
            word = "No sign of it."
        return (
            f"{word} The best reader of the text is `{best}`, which reads "
            f"{self.reads(best)}, at {self._result(best)['value']:.2f}. "
            f"The activations differ from it by {with_interval(gain, sign='+')}. Adding "
            f"them to the text gives {'a clear' if self._beats_text('both') else 'no clear'} gain: "
            f"{with_interval(joint, sign='+')}."
        )

    def _against_model(self) -> str:
        if "against" not in self.readers:
            return ""
        gain = self._gain("activations", "against")
        clear = (gain["ci_low"] or 0) > 0 and self._result("activations")["above_chance"]
        word = "Yes." if clear else "Not clearly." if gain["difference"] > 0 else "No sign of it."
        return f"{word} They differ from the other's by {with_interval(gain, sign='+')}."

    def _how_early(self) -> str:
        rows = self.view("forecast_ahead", "reader = 'activations'")
        if len(rows) < 2 or not self._result("activations")["above_chance"]:
            return ""
        return how_early(rows, self.settings["event"])

    def _cause(self) -> str:
        if not (rows := self.view("steering")):
            return ""
        gap = next(row for row in rows if row["other"] == "down")
        others = [row["difference"] for row in rows if row["other"].endswith(" down")]
        # Random directions' effects scatter around 0, so this is a t-test with so many of them.
        usual = np.sqrt(np.mean(np.square(others)))
        limit = usual * stdtrit(len(others), 0.975)
        if (gap["ci_low"] or 0) * (gap["ci_high"] or 0) <= 0:
            word = "There is no clear sign of it, so it may only predict."
        elif abs(gap["difference"]) <= limit:
            word = "It changes the outcome, but not clearly more than random directions do."
        elif gap["outcome"] != self.target:
            word = "It changes another outcome more than random directions do."
        elif gap["difference"] < 0:
            word = "It changes the outcome, but against the forecast."
        else:
            word = "Yes, it changes the outcome more than random directions do."
        cut = max(row["cut_off"] for row in rows)
        return (
            f"{word} At {gap['n']:,} boundaries, pushing up in place of down changes "
            f"{gap['outcome']} by {with_interval(gap, sign='+')}. For "
            f"{len(others)} random directions of that size, the typical change is {usual:.2f}."
            + f" Up to {cut:.0%} of the texts were cut off, and count as they stand."
            * (cut > 0)
        )

    def reads(self, reader: str) -> str:
        return READERS.get(reader, f"the {self._result(reader)['reads']}")

    def tables(self) -> list[Table]:
        chosen = {row["reader"]: row["features"] for row in self.view("forecast_tuning", "chosen")}
        rows: list[list | str] = [
            [reader, self.reads(reader), chosen.get(reader, "")]
            + [estimate(self.results[reader, metric], "value") for metric in self.metrics]
            for reader in self.readers
        ]
        remarks = [*map(explain_metric, self.metrics), INTERVALS, *self.settings["remarks"]]
        columns = ["reader", "what it reads", "chosen on validation"]
        columns += [FORECAST_METRICS[metric] for metric in self.metrics]
        table = Table(f"{self.target}-readers", "Readers", " ".join(remarks), columns, rows)
        return [table] * bool(rows)

    def plates(self) -> "Iterable[Plate]":
        from psc_eval.report.figures.forecasts import forecast_plates

        return forecast_plates(self)

    def transcripts(self, budget: int) -> Row | None:
        readers = {reader: f"reads {self.reads(reader)}" for reader in self.readers}
        return forecasts_in_transcripts(self.found, self.target, self.classes, readers, budget)


def how_early(stretches: list[Row], event: str) -> str:
    rows = sorted(stretches, key=itemgetter("nearest"))
    if not (reached := list(takewhile(itemgetter("above_chance"), rows))):
        return f"It is unclear: the boundaries nearest to {event} do not show it by themselves."
    far, beyond = reached[-1], rows[len(reached) :]
    again = sum(bool(row["above_chance"]) for row in beyond)
    return sentences(
        f"The activations are above chance as far as {far['nearest']:,.0f} to "
        f"{far['furthest']:,.0f} tokens before {event}, where they reach "
        f"{with_interval(far, 'value')}.",
        f"They are so again in {again} of the {len(beyond)} stretches further from it."
        * bool(again),
    )
