"""What a forecast found, in words that follow its intervals."""

import json
from itertools import takewhile
from operator import itemgetter
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from psc_core.kit import Row, print_table, printable
from psc_eval.database.queries import fetch
from psc_eval.report.findings import Finding, Findings, estimate

TITLES = {
    "auroc": "AUROC",
    "recall_at_1pct": "recall at 1%",
    "accuracy": "accuracy",
    "spearman": "rank correlation",
    "r2": "R\u00b2",
}
_MEANINGS = {
    "auroc": "AUROC is how often a positive example gets a higher forecast than a negative one.",
    "recall_at_1pct": "Recall at 1% is the share of positives found with 1% false alarms.",
    "accuracy": "Accuracy is how often the likeliest class is the true one.",
    "spearman": "The rank correlation is 1 if forecasts and truths come in the same order.",
    "r2": "R\u00b2 is the share of the truth's variance that the forecast explains.",
}
_READERS = {
    "activations": "the stream after one layer",
    "both": "the activations and the best text reader",
    "words": "the words of all the visible text",
    "context": "embeddings of all the visible text",
    "position": "only how far the response has come",
    "against": "another model's stream on the same text",
}
_FEW_GROUPS = 20


def verdicts(db: Path, run: str) -> list["Verdict"]:
    found = Findings(db, run)
    return [Verdict(found, row["name"]) for row in found.view("settings", "kind = 'forecasts'")]


class Verdict:
    def __init__(self, found: Findings, target: str) -> None:
        self._found, self.target = found, target
        [source] = found.view("settings", "kind = 'forecasts' AND name = ?", target)
        self.settings = json.loads(source["settings"])
        self.classes: list[str] = self.settings["classes"]
        rows = self.view("forecasts")
        self.metrics = [name for name in TITLES if any(row["metric"] == name for row in rows)]
        self.results = {(row["reader"], row["metric"]): row for row in rows}
        self._gains = {
            (r["reader"], r["other"], r["metric"]): r for r in self.view("forecast_gain")
        }
        order = {name: place for place, name in enumerate(_READERS)}
        self.readers = sorted({row["reader"] for row in rows}, key=lambda r: (order.get(r, 9), r))

    def view(self, name: str, where: str = "true") -> list[Row]:
        return self._found.view(name, f"target = ? AND {where}", self.target)

    def examples(self, columns: str, where: str = "true") -> list[Row]:
        sql = f"SELECT {columns} FROM forecast_examples WHERE run = ? AND target = ? AND {where}"
        return fetch(self._found.db, sql, [self._found.run, self.target])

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

    def answers(self) -> list[tuple[str, str]]:
        """Questions, each with its answer."""
        if not self.results:  # Its evaluation was interrupted.
            return []
        found = [
            (f"Can {self.subject} be forecast?", self._can_be_forecast()),
            ("Do the activations beat the visible text?", self._against_text()),
            ("Do they beat another model's?", self._against_model()),
            ("How early?", self._how_early()),
            ("Does the model use this direction?", self._cause()),
        ]
        return [(question, answer) for question, answer in found if answer]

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
            f"{word} The {TITLES[own['metric']]} of the activations is "
            f"{_with_interval(own, 'value')}, where chance is {own['chance']:.2f}. "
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
            f"{word} The best reader of the text is {best}, at {self._result(best)['value']:.2f}, "
            f"and the activations differ from it by {_with_interval(gain, sign='+')}. Adding "
            f"them to the text gives {'a clear' if self._beats_text('both') else 'no clear'} gain: "
            f"{_with_interval(joint, sign='+')}."
        )

    def _against_model(self) -> str:
        if "against" not in self.readers:
            return ""
        gain = self._gain("activations", "against")
        clear = (gain["ci_low"] or 0) > 0 and self._result("activations")["above_chance"]
        word = "Yes." if clear else "Not clearly." if gain["difference"] > 0 else "No sign of it."
        return f"{word} They differ from the other's by {_with_interval(gain, sign='+')}."

    def _how_early(self) -> str:
        rows = sorted(
            self.view("forecast_ahead", "reader = 'activations'"), key=itemgetter("nearest")
        )
        if len(rows) < 2 or not self._result("activations")["above_chance"]:
            return ""
        reached, event = list(takewhile(itemgetter("above_chance"), rows)), self.settings["event"]
        if not reached:
            return f"It is unclear: the boundaries nearest to {event} do not show it by themselves."
        far = reached[-1]
        return (
            f"The activations are above chance as far "
            f"as {far['nearest']:,.0f} to {far['furthest']:,.0f} tokens before {event}, where they "
            f"reach {_with_interval(far, 'value')}."
        )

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
            f"{gap['outcome']} by {_with_interval(gap, sign='+')}. For "
            f"{len(others)} random directions of that size, the typical change is {usual:.2f}."
            + f" Up to {cut:.0%} of the texts were cut off, and count as they stand."
            * (cut > 0)
        )

    def table(self) -> Finding:
        chosen = {row["reader"]: row["features"] for row in self.view("forecast_tuning", "chosen")}
        rows = [
            [reader, _READERS.get(reader, self._result(reader)["reads"]), chosen.get(reader, "")]
            + [estimate(self.results[reader, metric], "value") for metric in self.metrics]
            for reader in self.readers
        ]
        remarks = [_MEANINGS[metric] for metric in self.metrics]
        remarks += [
            "The brackets hold 95% intervals, from resampling groups.",
            *self.settings["remarks"],
        ]
        columns = ["reader", "what it reads", "chosen", *map(TITLES.__getitem__, self.metrics)]
        return Finding("Readers", " ".join(remarks), columns, rows)

    def print(self) -> None:
        for question, answer in self.answers():
            print(printable(f"{question} {answer}"))
        if (table := self.table()).rows:
            print_table(table.columns, table.rows, f"\n{table.title}")
            print(printable(table.remark))


def _with_interval(row: Row, column: str = "difference", sign: str = "") -> str:
    value = f"{row[column]:{sign}.2f}"
    if row["ci_low"] is None:
        return f"{value} (too few groups for an interval)"
    # An end that is near 0 must show on which side it lies.
    low, high = (
        f"{end:.1g}" if 0 < abs(end) < 0.005 else f"{end:.2f}"
        for end in (row["ci_low"], row["ci_high"])
    )
    return f"{value} (95% interval {low} to {high})"
