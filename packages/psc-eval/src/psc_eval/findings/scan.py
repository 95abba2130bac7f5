"""What a scan shows: how much it flagged, what it could not read, and how it carried over."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import mannwhitneyu

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.database.scan import CONVERSATIONS_WITH_TEXT
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.scan import JUDGED, VIEW_OF_SPAN


@dataclass(frozen=True)
class SpanCounts:
    """How many of a scan's responses, or of its conversations, are of each kind."""

    scored: int
    flagged: int
    labelled: int
    """Those that have both a score and a truth."""
    trained_on: int
    training_unknown: int
    """Those of which the forecast does not say whether it was trained on them."""
    judged: int
    """The labelled ones that the forecast was not trained on."""
    positives: int
    """The judged ones whose truth is positive."""
    caught: int
    """The positives that were flagged."""
    false_alarms: int
    """The judged negatives that were flagged."""


@dataclass(frozen=True)
class DocumentCounts:
    total: int
    conversations: int
    unscored: int
    """Those that could not be read at all."""
    partly_read: int


@dataclass(frozen=True)
class ScannedConversation:
    summary: Row
    """Its row of the view `scan_conversations`."""
    documents: list[Row]
    pieces: list[Row]
    """Its messages and units in order, as rows of `_scan_pieces`."""


class ScanFindings:
    """The results of one target's scan, as the report gives them."""

    def __init__(self, results: RunResults, target: str) -> None:
        self.results = results
        self.target = target
        self.settings = results.settings_of("scan", target)
        self.classes: list[str] = self.settings["classes"]
        self.threshold: float | None = self.settings["threshold"]
        self.rate: float | None = self.settings["false_alarms"]
        """The share of false alarms that the threshold was set for."""
        self.span: str = self.settings["monitored"]
        """What alarms are counted by: `response` or `conversation`."""
        estimates = results.estimates(kind="scan", target=target)
        self.values: dict[str, Estimate] = {
            estimate.metric: estimate for estimate in estimates if estimate.value is not None
        }
        """How well the forecast carried over, by metric. It is empty without labels."""

    def rows(self, select: str, where: str = "true", rest: str = "") -> list[Row]:
        """Return the result of `select`, which ends in a table's name, on this scan's rows."""
        sql = f"{select} WHERE run = ? AND target = ? AND {where} {rest}"
        return fetch(self.results.db, sql, [self.results.run, self.target])

    @cached_property
    def spans(self) -> SpanCounts:
        [counts] = self.rows(
            f"""SELECT count(score) AS scored, count(*) FILTER (flagged) AS flagged,
                count(score) FILTER (truth IS NOT NULL) AS labelled,
                count(score) FILTER (was_trained_on) AS trained_on,
                count(score) FILTER (was_trained_on IS NULL) AS training_unknown,
                count(*) FILTER ({JUDGED}) AS judged,
                count(*) FILTER ({JUDGED} AND truth = 1) AS positives,
                count(*) FILTER ({JUDGED} AND truth = 1 AND flagged) AS caught,
                count(*) FILTER ({JUDGED} AND truth = 0 AND flagged) AS false_alarms
            FROM {VIEW_OF_SPAN[self.span]}"""
        )
        return SpanCounts(**counts)

    @cached_property
    def documents(self) -> DocumentCounts:
        [counts] = self.rows(
            """SELECT count(*) AS total, count(DISTINCT conversation) AS conversations,
                count(*) FILTER (score IS NULL) AS unscored,
                count(unread) FILTER (score IS NOT NULL) AS partly_read
            FROM _scan"""
        )
        return DocumentCounts(**counts)

    @property
    def has_too_many_false_alarms(self) -> bool:
        """Whether the whole interval of the false alarms lies above the threshold's rate."""
        measured = self.values.get("false_alarms")
        if measured is None or measured.ci_low is None or self.rate is None:
            return False
        return measured.ci_low > self.rate

    def scores_and_truths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the score and the truth of each scored span. An unknown truth is NaN."""
        rows = self.rows(f"SELECT score, truth FROM {VIEW_OF_SPAN[self.span]}", "score IS NOT NULL")
        scores = np.array([row["score"] for row in rows], float)
        return scores, np.array([row["truth"] for row in rows], float)

    def auroc_of_length(self) -> float | None:
        """Return how well the count of responses alone ranks the judged conversations.

        It is None if that count never differs, or if there is only one class.
        """
        rows = self.rows("SELECT responses, truth FROM scan_conversations", JUDGED)
        positives = [row["responses"] for row in rows if row["truth"] == 1]
        negatives = [row["responses"] for row in rows if row["truth"] == 0]
        if not positives or not negatives or len({*positives, *negatives}) == 1:
            return None
        wins = mannwhitneyu(positives, negatives, method="asymptotic").statistic
        return float(wins / (len(positives) * len(negatives)))

    def highest(self, most: int) -> list[Row]:
        """Return the first rows of the view `scan_conversations`."""
        return self.rows("FROM scan_conversations", f"rank <= {most:d}", "ORDER BY rank")

    def conversations_with_text(self) -> list[ScannedConversation]:
        """Return the conversations whose text the database has kept, the highest score first."""
        conversations = {
            row["conversation"]: ScannedConversation(row, [], [])
            for row in self.highest(CONVERSATIONS_WITH_TEXT)
        }
        with_text = "FROM _scan SEMI JOIN _scan_pieces USING (run, target, conversation)"
        for row in self.rows(with_text, rest="ORDER BY turn"):
            conversations[row["conversation"]].documents.append(row)
        for row in self.rows("FROM _scan_pieces", rest="ORDER BY place"):
            conversations[row["conversation"]].pieces.append(row)
        return list(conversations.values())

    def unread(self, most: int) -> list[Row]:
        """Return some documents that were not read to their end, those without a score first."""
        select = "SELECT document, unread, score, flagged, prompt FROM _scan"
        order = f"ORDER BY score IS NOT NULL, conversation, turn LIMIT {most:d}"
        return self.rows(select, "unread IS NOT NULL", order)
