"""The words and the tables that only a forecast of futures has."""

from math import isinf

from psc_eval.findings.finding import Question, Verdict
from psc_eval.findings.forecast_futures import FuturesForecastFindings
from psc_eval.report.forecast_names import level_of, metric_name
from psc_eval.report.names import INTERVALS
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.verdicts import BETTER, verdict_in_words
from psc_eval.report.wording import (
    counted,
    in_brackets,
    listed,
    number,
    sentences,
    short,
    with_interval,
)
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecasts import Part
from psc_eval.statistics.readers import (
    CEILING_READER,
    CHANCE,
    ENTROPY_READER,
    FORCED_READER,
    MAIN_READER,
    TEXT_READER,
)

_OPPONENTS = {
    FORCED_READER: "forcing an answer",
    ENTROPY_READER: "the entropy of the next token",
    TEXT_READER: "the text",
}
_BOUNDARIES = {
    Part.FIRST: "at the first boundary",
    Part.BEFORE_COMMITMENT: "before the commitment point",
    Part.ALL: "at all boundaries",
}
_GRADED = "The forced answer is graded against the gold answer, which no other reader sees."


def beaten_by(futures: FuturesForecastFindings) -> str:
    """Say for the headline which cheap opponents clearly beat the activations, if any do."""
    parts = []
    for opponent in futures.cheap_opponents():
        contrast = opponent.winning
        if contrast is None:
            continue
        condition = "" if contrast is opponent.alone else ", if each is joined with the text"
        parts.append(
            f"{_OPPONENTS[opponent.name].capitalize()} forecasts it clearly better than the "
            f"activations do{condition}, by {short(-contrast.merit)} in "
            f"{metric_name(contrast.metric)}."
        )
        if opponent.name == FORCED_READER and futures.forecast.settings.get("forced_is_graded"):
            parts.append(_GRADED)
    return sentences(parts)


def beside_ceiling(futures: FuturesForecastFindings) -> str:
    """Give the activations' Brier score between that of chance and that of the truth."""
    brier = futures.forecast.values[MAIN_READER, "brier"]
    scores = f"Their Brier score is {brier.value:.3f}, and the base rate's is {brier.chance:.3f}."
    best = futures.ceiling("brier")
    skill = futures.ceiling("brier_skill")
    if best is None:
        return f"{scores} The best possible score is unknown, since it takes two rollouts."
    if skill is None:
        return "All rollouts end alike, so there is nothing to forecast."
    return (
        f"{scores} Rollouts of one boundary differ, so even the true distribution would score "
        f"{best.value:z.3f}. That sets the ceiling at a Brier skill of {with_interval(skill)}."
    )


def against_cheap_opponents(futures: FuturesForecastFindings) -> str:
    parts = []
    for opponent in futures.cheap_opponents():
        level = futures.forecast.value(opponent.name)
        parts.append(
            f"{_OPPONENTS[opponent.name].capitalize()} reaches {level_of(level)} in "
            f"{metric_name(level.metric)}, and the activations are {BETTER[opponent.alone.lead]}: "
            f"{with_interval(opponent.alone)}."
        )
        if opponent.with_text:
            parts.append(
                f"If each is joined with the text, they are {BETTER[opponent.with_text.lead]}: "
                f"{with_interval(opponent.with_text)}."
            )
        if opponent.name == FORCED_READER and futures.forecast.settings.get("forced_is_graded"):
            parts.append(_GRADED)
    return sentences(parts)


def before_commitment(futures: FuturesForecastFindings) -> str:
    """Answer whether the activations follow the rollouts while the outcome is still open."""
    forecast = futures.forecast
    early = futures.correlation(Part.BEFORE_COMMITMENT)
    if early is None:
        if not forecast.settings.get("forceable"):
            return ""
        opening = "This run cannot say, since too few boundaries come before a commitment point."
        return sentences([opening, _elsewhere(futures)])

    questions = (Question.BEYOND_TEXT, Question.BEYOND_PEER)
    gains = [gain for question in questions for gain in forecast.gains(question, early)]
    gain = min(gains, key=lambda gain: (gain.lead, gain.merit), default=None)
    finding = futures.follows_rollouts(early)
    opening = verdict_in_words(finding)
    if finding.verdict == Verdict.YES and (gain is None or gain.lead <= 0):
        opening = "Yes, but not clearly more than other readers of the text."

    parts = [
        opening,
        f"At {early.n:,} boundaries of {counted(early.groups, 'group')} that come before the "
        "commitment point, the correlation of the activations' forecast with the rollouts is "
        f"{with_interval(early)}.",
        _elsewhere(futures),
    ]
    text = futures.correlation(Part.BEFORE_COMMITMENT, TEXT_READER)
    if text:
        parts.append(f"Before the commitment point, the text alone reaches {level_of(text)}.")
    if gain:
        parts.append(
            f"There, the text with the activations is {BETTER[gain.lead]} than its best opponent, "
            f"`{gain.other}`: {with_interval(gain)}."
        )
    parts.append("Until the model commits, all that can be known is the odds of each outcome.")
    return sentences(parts)


def _elsewhere(futures: FuturesForecastFindings) -> str:
    levels = []
    for part in (Part.FIRST, Part.ALL):
        correlation = futures.correlation(part)
        if correlation:
            levels.append(f"{with_interval(correlation)} {_BOUNDARIES[part]}")
    return f"Their correlation is {listed(levels)}." if levels else ""


def worth(futures: FuturesForecastFindings) -> str:
    """Say how many rollouts the activations are worth, beside their opponents."""
    ours = futures.worth(MAIN_READER)
    if ours is None:
        if futures.ceiling("brier") is None:
            return "This run cannot say, since that takes two rollouts at a boundary."
        return "The rollouts of each boundary all end alike, so a single one is already exact."
    parts = [_worth_of_activations(ours)]
    if ours.merit < 1:
        parts.append("So a single rollout is expected to come closer than the forecast.")
    if ours.ci_high is not None and isinf(ours.ci_high) and not isinf(ours.merit):
        parts.append("Its error is too small for these rollouts to set an upper limit.")
    others = []
    for reader, name in (_OPPONENTS | {CHANCE: "the base rate"}).items():
        theirs = futures.worth(reader)
        if theirs:
            others.append(f"{name} is worth {_format_worth(theirs.merit)}")
    return sentences([*parts, f"For comparison, {listed(others)}."])


def _worth_of_activations(ours: Estimate) -> str:
    interval = "too few groups for an interval"
    if ours.ci_low is not None and ours.ci_high is not None:
        interval = f"95% interval {_format_worth(ours.ci_low)} to {_format_worth(ours.ci_high)}"
        if isinf(ours.ci_low):
            interval = "their noise is estimated too roughly for an interval"
        elif isinf(ours.ci_high):
            interval = f"95% interval {_format_worth(ours.ci_low)} or more"
    if isinf(ours.merit):
        return (
            "These rollouts cannot tell the activations' forecast from the true distribution, so "
            f"it is worth more rollouts than they can measure ({interval})."
        )
    return (
        "The activations' forecast is as close to the true distribution as an estimate from "
        f"{_format_worth(ours.merit)} rollouts ({interval})."
    )


def _format_worth(count: float) -> str:
    if isinf(count):
        return "any number"
    if count >= 10:
        return f"{count:,.0f}"
    return f"{count:.1f}" if count >= 2 else f"{count:.2f}"


def what_was_scored(futures: FuturesForecastFindings) -> str:
    scored, most = futures.rollouts()
    if scored == most:
        return f"Each boundary is scored against {counted(scored, 'rollout')}."
    return (
        f"The readers learn from up to {most:,} rollouts of a boundary, and are scored against the "
        f"first {scored:,}. Whether more were drawn depended on those, which would bias the scores."
    )


def worth_table(futures: FuturesForecastFindings) -> Table:
    rows: list[TableRow] = []
    for reader in (*futures.forecast.readers, CHANCE):
        count = futures.worth(reader)
        if count is None:
            continue
        cell = _format_worth(count.merit)
        if count.ci_low is not None and count.ci_high is not None:
            cell += f" [{_format_worth(count.ci_low)}, {_format_worth(count.ci_high)}]"
        rows.append([reader, cell])
    remark = (
        "The number of plain rollouts whose shares would be as close to the true distribution as "
        f"the forecast is, by squared error. It is any number if the rollouts show no error. "
        f"{INTERVALS}"
    )
    name = f"{futures.forecast.target}-worth"
    return Table(name, "Worth in rollouts", remark, ["reader", "rollouts"], rows)


def commitment_table(futures: FuturesForecastFindings) -> Table:
    parts = [part for part in _BOUNDARIES if futures.correlation(part)]
    rows: list[TableRow] = [
        [reader, *(in_brackets(futures.correlation(part, reader)) for part in parts)]
        for reader in futures.forecast.readers
        if parts
    ]
    remark = (
        "The correlation of each forecast with the rollouts' shares, among boundaries that are "
        f"equally far into their responses. {INTERVALS}"
    )
    columns = ["reader", *(_BOUNDARIES[part] for part in parts)]
    name = f"{futures.forecast.target}-commitment"
    return Table(name, "Before the outcome is settled", remark, columns, rows)


def ceiling_rows(futures: FuturesForecastFindings) -> list[TableRow]:
    """Return the rows for chance and for the ceiling that close the table of readers."""
    forecast = futures.forecast
    levels = [forecast.values[MAIN_READER, metric].chance for metric in forecast.metrics]
    ceilings = [futures.ceiling(metric) for metric in forecast.metrics]
    return [
        [CHANCE, *(number(level) for level in levels), "the base rate", ""],
        [CEILING_READER, *map(in_brackets, ceilings), "the true distribution", ""],
    ]
