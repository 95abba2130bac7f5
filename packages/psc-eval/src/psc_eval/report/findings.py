"""The tables that sum a run up, for the terminal and the report alike."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any

from psc_core.kit import Row, print_table, printable
from psc_eval.database.queries import fetch
from psc_eval.statistics.summary import catch_up

_HEADLINE = ("cosine", "bleurt", "rubric_subject", "bleu", "rougeL", "perplexity", "repetition")
_READS = ("activations", "activations+context", "shuffled activations", "context", "reference")


@dataclass(frozen=True)
class Finding:
    title: str
    remark: str
    columns: list[str]
    rows: list[list[Any]]
    headed: bool = False
    """Whether the rows that are not indented are headings."""


def number(value: float | None, scale: float | None = None) -> str:
    size = abs((value if scale is None else scale) or 0)
    digits = 0 if size >= 100 else 1 if size >= 10 else 2 if size >= 2 else 3
    return "-" if value is None else f"{value:.{digits}f}"


def estimate(row: Row | None, column: str = "mean") -> str:
    """Such as `0.342 [0.310, 0.375]`."""
    if row is None or row["ci_low"] is None:
        return number(row and row[column])  # type: ignore[arg-type]
    value, low, high = (number(row[key], row[column]) for key in (column, "ci_low", "ci_high"))
    return f"{value} [{low}, {high}]"


class Findings:
    def __init__(self, db: Path, run: str) -> None:
        self.db, self.run = db, run
        catch_up(db)

    def view(self, name: str, where: str = "true", *parameters: Any) -> list[Row]:
        sql = f"FROM {name} WHERE run = ? AND {where} ORDER BY ALL"
        return fetch(self.db, sql, [self.run, *parameters])

    @cached_property
    def summary(self) -> dict[tuple[str, str], Row]:
        rows = self.view("summary", "x IS NULL AND condition IS NULL")
        return {(row["decoder"], row["metric"]): row for row in rows}

    @cached_property
    def better(self) -> dict[str, str]:
        return {row["metric"]: row["better"] for row in self.view("metrics")}

    @cached_property
    def metrics(self) -> list[str]:
        """The most telling first, and last any that has no direction or no value at all."""
        counts = self.view("(SELECT metric, max(n) AS n, run FROM summary GROUP BY ALL)")
        order = {
            row["metric"]: (not row["n"], self.better.get(row["metric"]) == "neither")
            for row in counts
        }
        return sorted(order, key=lambda m: (*order[m], (*_HEADLINE, m).index(m), m))

    def titled(self, metric: str) -> str:
        return metric + " (lower is better)" * (self.better.get(metric) == "lower")

    @cached_property
    def warnings(self) -> list[str]:
        return [row["warning"] for row in self.view("warnings")]

    @property
    def metric(self) -> str:
        return self.metrics[0] if self.metrics else ""

    @cached_property
    def reads(self) -> dict[str, str]:
        """What each decoder reads, with the decoders in the order in which they are shown."""
        reads = {
            row["decoder"]: "shuffled activations"
            if row["shuffle"]
            else row["reads"] or "what it has not declared"
            for row in self.view("decoders")
        }

        def place(decoder: str) -> tuple[int, str, float]:
            read, mean = reads[decoder], self.summary.get((decoder, self.metric), {}).get("mean")
            sign = 1 if self.better.get(self.metric) == "lower" else -1
            return (
                (*_READS, "nothing", read).index(read),
                read,
                inf if mean is None else sign * mean,
            )

        return {decoder: reads[decoder] for decoder in sorted(reads, key=place)}

    def print(self) -> None:
        for one in (self.maps(), self.curves(), self.headline(2), self.activation_gain()):
            if one.rows:
                print_table(one.columns, one.rows, f"\n{one.title}")
                print(printable(one.remark))
        for warning in self.warnings:
            print(printable(f"Warning: {warning}"))

    def headline(self, most: int) -> Finding:
        """The first metric with its interval, and then others, `most` in all."""
        others = self.metrics[1:most]
        worth = {
            row["decoder"]: row for row in self.view("cheat_tokens", "metric = ?", self.metric)
        }
        narrow = {r["decoder"]: r for r in self.view("shared_summary", "metric = ?", self.metric)}
        main = {name: row for (name, metric), row in self.summary.items() if metric == self.metric}
        least = min((row["left_out"] for row in main.values()), default=0)
        fewer = min((row["left_out"] for row in narrow.values()), default=0) > least
        columns = ["decoder", self.titled(self.metric), "n", *["where none skips", "n"] * fewer]
        columns += [*["cheat tokens"] * bool(worth), *map(self.titled, others)]
        rows: list[list[Any]] = []
        for read, members in groupby(self.reads if self.summary else (), self.reads.get):
            rows.append([f"reads {read}"] + [""] * (len(columns) - 1))
            for decoder in members:
                own = main.get(decoder)
                # A cheat has answered only the longer references, which score differently.
                apart = fewer and own and own["left_out"] > least and read != "shuffled activations"
                row = [f"  {decoder}", *(["", ""] if apart else _and_n(own))]
                row += _and_n(narrow.get(decoder)) * fewer
                row += [_cheat_tokens(worth.get(decoder))] * bool(worth)
                rows.append(row + ["" if apart else self._typical(decoder, m) for m in others])
        return Finding("Decoders", self._coverage(fewer), columns, rows, headed=True)

    def _typical(self, decoder: str, metric: str) -> str:
        # One absurd guess would decide a mean perplexity.
        statistic = "median" if metric == "perplexity" else "mean"
        column = {key[0]: row[statistic] for key, row in self.summary.items() if key[1] == metric}
        return number(column.get(decoder), max((abs(v or 0) for v in column.values()), default=0))

    def _coverage(self, narrowed: bool) -> str:
        if not self.summary:
            return ""
        fullest = max(self.summary.values(), key=lambda row: row["n"])
        remark = (
            "On {n:,} examples from {documents:,} documents in {groups:,} groups. Brackets "
            "hold 95% "
            "intervals, by group."
        ).format(**fullest)
        if fullest["left_out"]:
            remark += (
                f" {fullest['left_out']:,} more were not given to every decoder, or were skipped."
            )
        if narrowed:
            remark += " A decoder that skips examples is compared only where none skips."
        if not fullest["n"]:
            remark += " The view `comparisons` has each pair on the examples that it shares."
        if "perplexity" in self.metrics:
            remark += " Perplexity is the median."
        failed: Counter[str] = Counter()
        for (_, metric), row in self.summary.items():
            failed[metric] += row["failed"]
        if counts := ", ".join(f"{count:,} of {metric}" for metric, count in (+failed).items()):
            remark += f" {failed.total():,} failed or missing scores are in no mean: {counts}."
        if any(metric.startswith("rubric_") for metric in self.metrics):
            remark += " A rubric's -1, for nothing to compare, is in no mean."
        return remark

    def activation_gain(self) -> Finding:
        rows = self.view("activation_gain", "metric = ? AND x IS NULL", self.metric)
        return Finding(
            "What the activations add",
            "A decoder minus its control, on the examples that both answered.",
            ["decoder", "control", self.titled(self.metric), "n"],
            [[row["decoder"], row["other"], estimate(row, "difference"), row["n"]] for row in rows],
        )

    def comparisons(self) -> Finding:
        rows = self.view(
            "comparisons", "metric = ? AND x IS NULL AND condition IS NULL", self.metric
        )
        paired = {(row["decoder"], row["other"]): row for row in rows}
        ours = [d for d, read in self.reads.items() if read == "activations"] or list(self.reads)
        return Finding(
            "Paired differences",
            f"In {self.titled(self.metric)}: the column minus the row, on the examples that both "
            "answered.",
            ["minus", *ours[:4]],
            [
                [other, *(_with_n(paired.get((one, other)), "difference") for one in ours[:4])]
                for other in (self.reads if paired else ())
            ],
        )

    def breakdowns(self) -> Finding:
        rows = self.view("breakdowns", "metric = ?", self.metric)
        cells = {(row["decoder"], row["part"]): row for row in rows}
        held = {row["part"] for row in rows}
        parts = [part for part in ("first", "heading", "body", "not_repeated") if part in held]
        return Finding(
            "By kind of unit",
            f"Mean {self.titled(self.metric)}, for the decoders that answered at least half of a "
            "column. Compare only those with the same n.",
            ["decoder", *(part.replace("_", " ") for part in parts)],
            [[d, *(_with_n(cells.get((d, part))) for part in parts)] for d in self.reads if parts],
        )

    def curves(self) -> Finding:
        rows = self.view("curves", "metric = ? AND statistic = 'mean'", self.metric)
        several = len(self.reads) > 1
        points: dict[float, dict[str, str]] = {}
        for row in rows:
            series = ", ".join(filter(None, [row["condition"], row["decoder"] * several]))
            points.setdefault(row["x"], {})[series or row["decoder"]] = estimate(row)
        names = sorted({name for point in points.values() for name in point})
        counts = sorted(row["n"] for row in rows)
        sizes = " to ".join(dict.fromkeys(map(str, counts[:1] + counts[-1:])))
        return Finding(
            self.x_label.capitalize(),
            f"Mean {self.titled(self.metric)} with 95% intervals, over {sizes} examples a point.",
            ["x", *names],
            [[f"{x:g}", *(points[x].get(name, "") for name in names)] for x in sorted(points)],
        )

    @cached_property
    def x_label(self) -> str:
        labels = self.view(
            "(SELECT settings ->> '$.probe.x' AS x, run FROM settings)", "x IS NOT NULL"
        )
        return labels[0]["x"] if labels else "x"

    def maps(self) -> Finding:
        rows = self.view("maps", "split = 'validation'")
        shown = "map", "inputs", "kind", "loss", "retrieval", "candidates"
        return Finding(
            "Maps",
            "On the validation split. A loss of 1 is about what guessing the mean gives.",
            ["map", "inputs", "kind", "loss", "retrieval", "among"],
            [[r[key] if key != "loss" else estimate(r, key) for key in shown] for r in rows],
        )


def _and_n(row: Row | None) -> list[Any]:
    return [estimate(row), row["n"] if row else ""]


def _with_n(row: Row | None, column: str = "mean") -> str:
    return f"{estimate(row, column)} n={row['n']:,}" if row else "-"


def _cheat_tokens(row: Row | None) -> str:
    if row is None:
        return ""
    if row["off_curve"]:
        return f"{'<' if row['off_curve'] == 'below' else '>'} {row['tokens']:g}"
    interval = "" if row["ci_low"] is None else " [{ci_low:.1f}, {ci_high:.1f}]".format(**row)
    return f"{row['tokens']:.1f}{interval}"
