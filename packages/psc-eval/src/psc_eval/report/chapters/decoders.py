"""The chapter of a study: decoders beside their baselines and controls."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TYPE_CHECKING, Any

from psc_core.kit import Row
from psc_eval.report import wording
from psc_eval.report.chapters.chapter import Answer, Chapter
from psc_eval.report.chapters.decoder_answers import decoder_answers
from psc_eval.report.chapters.maps import map_table
from psc_eval.report.names import ALONE, CHEAT_TOKENS, INTERVALS
from psc_eval.report.tables import Table
from psc_eval.report.transcripts import guesses_in_transcripts
from psc_eval.report.wording import estimate, sentences

if TYPE_CHECKING:
    from psc_eval.report.figures.plate import Plate

_PARTS = ("first", "heading", "body", "not_repeated")
_MOST_METRICS = 8


class Decoders(Chapter):
    def answers(self) -> list[Answer]:
        return decoder_answers(self.found)

    def tables(self) -> list[Table]:
        tables = [self.headline(), self._gains(), self._other_metrics(), self._comparisons()]
        return [one for one in (*tables, self._breakdowns(), map_table(self.found)) if one.rows]

    def printed_tables(self, brief: bool) -> list[Table]:
        if brief:
            return [self._brief()]
        return [self.headline(), self._gains(), self._other_metrics(), map_table(self.found)]

    def plates(self) -> "Iterable[Plate]":
        from psc_eval.report.figures.decoders import decoder_plates

        return decoder_plates(self.found)

    def transcripts(self, budget: int) -> Row | None:
        return guesses_in_transcripts(self.found, budget, curves=False)

    def _table(self, name: str, title: str, remark: str, columns: list[str], rows: Any) -> Table:
        return Table(name, title, remark, columns, list(rows), self.found.explained)

    def _grouped(self, cells: Callable[[str], list[Any]]) -> Iterable[list[Any] | str]:
        """A row for each decoder, under a heading for what it reads."""
        found = self.found
        for heading, members in groupby(found.reads if found.summary else (), found.heading):
            yield heading
            yield from ([decoder, *cells(decoder)] for decoder in members)

    def _brief(self) -> Table:
        """The answers speak of the controls that this leaves out."""
        found, left_out = self.found, ("reference", "shuffled activations")
        main = [name for name in found.scores if found.reads[name] not in left_out]
        rows = [
            [name, found.heading(name)[6:], estimate(found.scores[name]), found.scores[name]["n"]]
            for name in main or found.scores
        ]
        more = len(found.decoders) - len(rows)
        rest = f"The report has {more} more decoders." if more > 1 else ""
        remark = sentences(INTERVALS, found.encoder_remark(), rest)
        return self._table("", "Scores", remark, ["decoder", "reads", found.titled(), "n"], rows)

    def headline(self) -> Table:
        found, worth = self.found, self.found.worth
        narrow = found.by_decoder("shared_summary")
        least = min((row["left_out"] for row in found.scores.values()), default=0)
        fewer = min((row["left_out"] for row in narrow.values()), default=0) > least

        def cells(decoder: str) -> list[Any]:
            # A cheat has answered only the longer references, which score differently.
            apart = decoder not in found.complete and not found.decoders[decoder]["shuffle"]
            own = (
                ["", ""] if apart and fewer else _and_n(found.summary.get((decoder, found.metric)))
            )
            own += _and_n(narrow.get(decoder)) * fewer
            return own + [wording.tokens(worth.get(decoder))] * bool(worth)

        columns = ["decoder", found.titled(), "n", *["where none skips", "n"] * fewer]
        columns += ["cheat tokens"] * bool(worth)
        remark = sentences(self._coverage(fewer), CHEAT_TOKENS * bool(worth))
        return self._table("decoders", "Decoders", remark, columns, self._grouped(cells))

    def _coverage(self, narrowed: bool) -> str:
        summary = self.found.summary
        if not summary:
            return ""
        fullest = max(summary.values(), key=lambda row: row["n"])
        failed: Counter[str] = Counter()
        for (_, metric), row in summary.items():
            failed[metric] += row["failed"]
        counts = ", ".join(f"{count:,} of {metric}" for metric, count in (+failed).items())
        return sentences(
            f"On {fullest['n']:,} examples.",
            INTERVALS,
            "They resample the {groups:,} prompts behind {documents:,} responses.".format(**fullest)
            if self.found.knows_groups
            else ALONE,
            self.found.meaning(),
            f"{fullest['left_out']:,} more were not given to every decoder, or were skipped."
            * bool(fullest["left_out"]),
            "A cheat skips short examples, which score differently, so it is compared only on "
            "those that no decoder skips." * narrowed,
            "The view `comparisons` has each pair on the examples that it shares."
            * (not fullest["n"]),
            f"{failed.total():,} failed or missing scores are in no mean: {counts}." * bool(counts),
            "A rubric's -1, for nothing to compare, is in no mean."
            * any(metric.startswith("rubric_") for metric in self.found.metrics),
        )

    def _other_metrics(self) -> Table:
        found, metrics = self.found, self.found.metrics[1 : 1 + _MOST_METRICS]
        spare = found.metrics[1 + _MOST_METRICS :]

        def cells(decoder: str) -> list[Any]:
            rows = [found.summary.get((decoder, metric)) for metric in metrics]
            most = max((row["n"] for row in rows if row), default=0)
            return [*(_typical(row, most) if row else "-" for row in rows), most]

        remark = sentences(
            "Means" + ", but the median of perplexity" * ("perplexity" in metrics) + ".",
            "Compare only rows with the same n.",
            *map(found.meaning, metrics),
            f"The view `summary` also has {wording.listed(spare)}." * bool(spare),
        )
        rows = self._grouped(cells) if metrics else ()
        return self._table("other-scores", "Other scores", remark, ["decoder", *metrics, "n"], rows)

    def _gains(self) -> Table:
        found = self.found
        return self._table(
            "gains",
            "What the activations add",
            f"A decoder minus its control, on the examples that both answered. {INTERVALS}",
            ["decoder", "control", f"difference in {found.titled()}", "n"],
            ([r["decoder"], r["other"], estimate(r, "difference"), r["n"]] for r in found.gains),
        )

    def _comparisons(self) -> Table:
        found = self.found
        ours = (found.reading("activations") or list(found.reads))[:4]
        return self._table(
            "differences",
            "Paired differences",
            f"The column's {found.titled()} minus the row's, on the examples that both answered. "
            + INTERVALS,
            ["minus", *ours],
            (
                [other, *(_with_n(found.paired.get((one, other)), "difference") for one in ours)]
                for other in (found.reads if found.paired else ())
            ),
        )

    def _breakdowns(self) -> Table:
        found = self.found
        rows = found.view("breakdowns", "metric = ?", found.metric)
        cells = {(row["decoder"], row["part"]): row for row in rows}
        parts = [part for part in _PARTS if any(part == row["part"] for row in rows)]
        return self._table(
            "by-kind",
            f"By kind of {found.noun}",
            f"Mean {found.titled()} on a response's first {found.noun}, on headings, on the rest, "
            "and without those that repeat an earlier one. A decoder is listed if it answered at "
            "least half of a column. Compare only those with the same n.",
            ["decoder", *(part.replace("_", " ") for part in parts)],
            ([d, *(_with_n(cells.get((d, p))) for p in parts)] for d in found.reads if parts),
        )


def _typical(row: Row, usual: int) -> str:
    """One absurd guess would decide a mean perplexity."""
    value = row["median" if row["metric"] == "perplexity" else "mean"]
    return wording.number(value) + f" n={row['n']:,}" * (row["n"] != usual)


def _and_n(row: Row | None) -> list[Any]:
    return [estimate(row), row["n"] if row else ""]


def _with_n(row: Row | None, column: str = "mean") -> str:
    return f"{estimate(row, column)} n={row['n']:,}" if row else "-"
