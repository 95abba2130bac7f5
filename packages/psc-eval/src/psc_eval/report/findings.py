"""One run's statistics, as the chapters of a report ask for them."""

import json
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from psc_core import Division
from psc_core.kit import MULTILINGUAL_ENCODER, Row
from psc_eval.database.queries import fetch
from psc_eval.report import names, wording
from psc_eval.statistics.cheat_tokens import OF_FORM
from psc_eval.statistics.summary import catch_up

_HEADLINE = ("cosine", "bleurt", "rubric_subject", "bleu", "rougeL", "perplexity", "repetition")
_NEARLY_ALL = 0.9
PLAIN = "x IS NULL AND condition IS NULL"
"""The rows that are no point of a probe's curve."""


class Findings:
    def __init__(self, db: Path, run: str, metric: str = "") -> None:
        """The answers go by `metric`, or else by the run's most telling one."""
        self.db, self.run, self._chosen = db, run, metric
        catch_up(db)

    def view(self, name: str, where: str = "true", *parameters: Any) -> list[Row]:
        sql = f"FROM {name} WHERE run = ? AND {where} ORDER BY ALL"
        return fetch(self.db, sql, [self.run, *parameters])

    def by_decoder(self, name: str) -> dict[str, Row]:
        """A view's rows of the first metric."""
        return {row["decoder"]: row for row in self.view(name, "metric = ?", self.metric)}

    @cached_property
    def about(self) -> Row:
        """Its row of the view `runs`."""
        return next(iter(self.view("runs")), {"model": None, "parameters": None})

    @cached_property
    def sources(self) -> list[Row]:
        """The view `settings`, with its JSON read."""
        return [
            row | {key: json.loads(row[key] or "{}") for key in ("settings", "packages")}
            for row in self.view("settings")
        ]

    def setting(self, key: str) -> Any:
        """The first value that any source has recorded."""
        return next(filter(None, (row["settings"].get(key) for row in self.sources)), None)

    @cached_property
    def noun(self) -> str:
        """What a sentence calls one unit."""
        unit = self.setting("unit") or ("paragraph" if self.about["model"] else ":")
        return Division(unit).noun.replace("unit", "passage")

    @cached_property
    def summary(self) -> dict[tuple[str, str], Row]:
        return {(row["decoder"], row["metric"]): row for row in self.view("summary", PLAIN)}

    @cached_property
    def scores(self) -> dict[str, Row]:
        """Each decoder's mean of the first metric, if it has one."""
        rows = ((name, self.summary.get((name, self.metric))) for name in self.reads)
        return {name: row for name, row in rows if row and row["n"]}

    @cached_property
    def complete(self) -> list[str]:
        """The decoders that skipped next to nothing, so that their means can stand side by side."""
        most = max((row["n"] for row in self.scores.values()), default=0)
        return [name for name, row in self.scores.items() if row["n"] >= _NEARLY_ALL * most]

    @cached_property
    def worth(self) -> dict[str, Row]:
        """By decoder, its cheat tokens, with the `least` and the `most` that the scale can show."""
        ks = [row["k"] for row in self.decoders.values() if row["k"] is not None]
        ends = {"least": min(ks, default=0), "most": max(ks, default=0)}
        return {name: row | ends for name, row in self.by_decoder("cheat_tokens").items()}

    @cached_property
    def paired(self) -> dict[tuple[str, str], Row]:
        rows = self.view("comparisons", f"metric = ? AND {PLAIN}", self.metric)
        return {(row["decoder"], row["other"]): row for row in rows}

    @cached_property
    def gains(self) -> list[Row]:
        """The rows of `activation_gain`, in the order of their decoders."""
        rows = self.view("activation_gain", f"metric = ? AND {PLAIN}", self.metric)
        return sorted(rows, key=lambda row: list(self.reads).index(row["decoder"]))

    @cached_property
    def gain_over_text(self) -> Row | None:
        """Of the best decoder of both inputs, the weakest gain over a twin of the text alone."""
        rows = [row for row in self.gains if row["control"] == "context"]
        own = (row for row in rows if row["decoder"] == rows[0]["decoder"])
        return min(
            own, key=lambda row: (self.lead(row), self.sign * row["difference"]), default=None
        )

    @property
    def scoring(self) -> list[Row]:
        """The settings of the scorer behind the first metric."""
        wanted = "scorer", self._metrics.get(self.metric, {}).get("scorer")
        return [row["settings"] for row in self.sources if (row["kind"], row["name"]) == wanted]

    @property
    def knows_groups(self) -> bool:
        """A table from elsewhere need not say which of its examples belong together."""
        known = 'coalesce("group", document) IS NOT NULL'
        sql = f"SELECT 1 FROM predictions WHERE run = ? AND {known} LIMIT 1"
        return bool(fetch(self.db, sql, [self.run]))

    @cached_property
    def _metrics(self) -> dict[str, Row]:
        return {row["metric"]: row for row in self.view("metrics")}

    def _better(self, metric: str) -> str:
        return self._metrics.get(metric, {}).get("better", "higher")

    @cached_property
    def metrics(self) -> list[str]:
        """The most telling first, and last any that has no direction or no value at all."""
        scored = "count(DISTINCT decoder) FILTER (n > 0) AS scored"
        counts = self.view(f"(SELECT metric, {scored}, run FROM summary GROUP BY ALL)")

        def place(row: Row) -> tuple:
            name, count = row["metric"], row["scored"]
            unfit = not count, self._better(name) == "neither", name in OF_FORM
            return name != self._chosen, unfit, -count, (*_HEADLINE, name).index(name), name

        return [row["metric"] for row in sorted(counts, key=place)]

    @property
    def metric(self) -> str:
        return self.metrics[0] if self.metrics else ""

    @property
    def measures_closeness(self) -> bool:
        """Whether the first metric says anything about how near a guess is to its reference."""
        return self.metric not in OF_FORM and self._better(self.metric) != "neither"

    @property
    def sign(self) -> int:
        """-1 if the first metric is better when lower, and else 1."""
        return -1 if self._better(self.metric) == "lower" else 1

    def lead(self, difference: Row) -> int:
        """1 if a difference clearly favours its first side, -1 if its second, and else 0."""
        return self.sign * wording.side(difference)

    def titled(self, metric: str = "") -> str:
        metric = metric or self.metric
        return metric + " (lower is better)" * (self._better(metric) == "lower")

    def meaning(self, metric: str = "") -> str:
        metric = metric or self.metric
        if not metric:
            return ""
        explanation = names.explain_metric(metric, self._metrics.get(metric, {}).get("scorer", ""))
        direction = "Lower is better." if self._better(metric) == "lower" else ""
        return wording.sentences(explanation, direction, self.encoder_remark(metric))

    def encoder_remark(self, metric: str = "") -> str:
        """Name the encoder behind a metric, if it is the one for other languages than English."""
        scorer = self._metrics.get(metric or self.metric, {}).get("scorer")
        for source in self.sources:
            is_scorer = (source["kind"], source["name"]) == ("scorer", scorer)
            if is_scorer and source["settings"].get("model") == MULTILINGUAL_ENCODER:
                return f"The encoder of {scorer} is the multilingual {MULTILINGUAL_ENCODER}."
        return ""

    @cached_property
    def warnings(self) -> list[str]:
        return [row["warning"] for row in self.view("warnings")]

    @cached_property
    def decoders(self) -> dict[str, Row]:
        return {row["decoder"]: row for row in self.view("decoders")}

    @cached_property
    def explained(self) -> dict[str, str]:
        return {name: names.explain_decoder(row, self.noun) for name, row in self.decoders.items()}

    @cached_property
    def reads(self) -> dict[str, str]:
        """What each decoder reads, with the decoders in the order in which they are shown."""
        reads = {
            name: "shuffled activations" if row["shuffle"] else row["reads"] or _by_name(row)
            for name, row in self.decoders.items()
        }

        def place(decoder: str) -> tuple[int, str, float]:
            read, mean = reads[decoder], self.summary.get((decoder, self.metric), {}).get("mean")
            order = (*names.INPUTS, read).index(read)
            return order, read, inf if mean is None else -self.sign * mean

        return {decoder: reads[decoder] for decoder in sorted(reads, key=place)}

    def reading(self, inputs: str) -> list[str]:
        """The scored decoders that read just this, the best first."""
        return self.ranked([name for name in self.scores if self.reads[name] == inputs])

    def ranked(self, decoders: list[str]) -> list[str]:
        """By their paired differences, since each one's mean may be of other examples."""

        def defeats(one: str) -> int:
            gaps = filter(None, (self.paired.get((one, other)) for other in decoders))
            return sum(self.sign * gap["difference"] < 0 for gap in gaps)

        return sorted(decoders, key=defeats)

    def is_baseline(self, decoder: str) -> bool:
        return self.reads[decoder] in ("reference", "nothing", "shuffled activations")

    @property
    def main(self) -> list[str]:
        """The few decoders that stand for the run."""
        known = [*self.reading("activations"), *self.reading("context")[:1]]
        others = [name for name in self.scores if not self.is_baseline(name)]
        return known or self.ranked(others) or list(self.scores)

    def heading(self, decoder: str) -> str:
        return f"reads {names.INPUTS.get(self.reads[decoder], self.reads[decoder])}"

    @property
    def x_label(self) -> str:
        return (self.setting("probe") or {}).get("x", "x")


def _by_name(decoder: Row) -> str:
    """In a table from elsewhere, blank and the cheats are known by their names."""
    return {None: names.UNDECLARED, 0: "nothing"}.get(decoder["k"], "reference")
