"""What a forecast is worth as a monitor, in words and in tables."""

from collections import Counter

from psc_eval.findings.finding import Verdict
from psc_eval.findings.forecast_monitor import MonitorFindings
from psc_eval.report.chapters.chapter import ChapterSection, answered
from psc_eval.report.forecast_names import (
    POOLINGS,
    percent,
    share_in_brackets,
    share_with_interval,
    tokens_with_interval,
)
from psc_eval.report.names import INTERVALS
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.wording import counted, in_brackets, listed, sentences, with_interval
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import JOINT_READER, MAIN_READER, TEXT_READER


def in_brief(monitor: MonitorFindings) -> str:
    """Return the few sentences that stand among the chapter's answers."""
    if monitor.saved is None:
        return f"It has no threshold, since no {monitor.span} is negative throughout."
    return sentences(
        [
            _caught(monitor),
            _median_warning(monitor),
            _beside_the_text(monitor),
            _gain(monitor, "matched_recall", "At equal false alarms", "catch"),
            f"The saved forecast {POOLINGS[monitor.saved.pooling]}.",
            _limit_of_promise(monitor),
        ]
    )


def _caught(monitor: MonitorFindings) -> str:
    recall = monitor.value(MAIN_READER, "recall")
    false_alarms = monitor.value(MAIN_READER, "false_alarms")
    claims = []
    if recall:
        positives = counted(recall.n, f"positive {monitor.span}")
        claims.append(f"catch {share_with_interval(recall)} of {positives}")
    if false_alarms:
        negatives = counted(false_alarms.n, f"negative {monitor.span}")
        claims.append(f"flag {share_with_interval(false_alarms)} of {negatives}")
    if not claims:
        return f"No tested {monitor.span} had a threshold."
    return (
        f"With a threshold for {percent(monitor.asked_rate)} false alarms per {monitor.span}, the "
        f"activations {', and '.join(claims)}."
    )


def _median_warning(monitor: MonitorFindings) -> str:
    warning = monitor.value(MAIN_READER, "warning")
    if warning is None:
        return ""
    return f"The median warning is {counted(round(warning.merit), 'token')}."


def _beside_the_text(monitor: MonitorFindings) -> str:
    recall = monitor.value(TEXT_READER, "recall")
    false_alarms = monitor.value(TEXT_READER, "false_alarms")
    if not (recall and false_alarms):
        return "A monitor may be reading what has already been written."
    return (
        "A monitor may be reading what has already been written: the text alone catches "
        f"{percent(recall.value)} and flags {percent(false_alarms.value)}."
    )


def _gain(monitor: MonitorFindings, metric: str, opening: str, verb: str) -> str:
    """Say whether the text with the activations beats every opponent in a metric."""
    finding = monitor.beyond_opponents(metric)
    if finding is None or finding.evidence is None:
        return ""
    if finding.verdict == Verdict.WITHHELD:
        return f"{opening}, no gain can be claimed. {finding.reason}"
    gain = finding.evidence
    size = f"{with_interval(gain)} in {'AUROC' if metric == 'auroc' else 'recall'}"
    if finding.verdict == Verdict.YES:
        opponents = listed([f"`{name}`" for name in monitor.opponents])
        return (
            f"{opening}, the text and the activations {verb} clearly more than {opponents}. The "
            f"gain over `{gain.other}` is {size}."
        )
    return (
        f"{opening}, it is not shown that the text and the activations {verb} more than "
        f"`{gain.other}`: the gain is {size}."
    )


def _limit_of_promise(monitor: MonitorFindings) -> str:
    saved = monitor.saved
    if saved is None or saved.false_alarms <= monitor.asked_rate:
        return ""
    negatives = counted(saved.negatives, f"negative {monitor.span}")
    return (
        f"With only {negatives}, the saved threshold can promise {percent(saved.false_alarms)} "
        f"false alarms, and not {percent(monitor.asked_rate)}."
    )


def section(monitor: MonitorFindings) -> ChapterSection:
    target = monitor.forecast.target
    answers = answered(
        ("What counts as an alarm?", _what_counts(monitor)),
        ("What does it catch?", sentences([_caught(monitor), _per_response(monitor)])),
        ("How much warning is there?", _how_early(monitor)),
        ("Do the activations add to the text?", _beyond_the_text(monitor)),
        ("What was saved?", _saved(monitor)),
    )
    files = [f"{target}-{name}" for name in ("warning", "monitors", "monitor_gain")]
    return ChapterSection("As a monitor", answers, files)


def _what_counts(monitor: MonitorFindings) -> str:
    span = monitor.span
    parts = [
        f"A {span} is flagged if the forecast is above the threshold at any of its boundaries."
    ]
    if not monitor.forecast.settings.get("whole_response"):
        parts.append("It is positive if any of them is, so an alarm may also come too late.")
    parts.append(f"No {span} has helped to choose its own pooling or threshold.")
    return sentences(parts)


def _per_response(monitor: MonitorFindings) -> str:
    false_alarms = monitor.value(MAIN_READER, "false_alarms_per_response")
    if false_alarms is None:
        return ""
    responses = counted(false_alarms.n, "response")
    return (
        f"Of the {responses} in the negative ones, they flag {share_with_interval(false_alarms)}."
    )


def _how_early(monitor: MonitorFindings) -> str:
    warning = monitor.value(MAIN_READER, "warning")
    early = monitor.value(MAIN_READER, "early")
    if not (warning and early):
        return ""
    return (
        f"In the {counted(warning.n, monitor.span)} that they catch, the first alarm comes a "
        f"median of {tokens_with_interval(warning)} before {monitor.warns_of}. In "
        f"{share_with_interval(early)} of those, it comes before the last boundary at which it "
        "could."
    )


def _beyond_the_text(monitor: MonitorFindings) -> str:
    parts = [
        _beside_the_text(monitor),
        _gain(monitor, "matched_recall", "At equal false alarms", "catch"),
    ]
    ranking = monitor.beyond_opponents("auroc")
    if ranking and ranking.verdict != Verdict.WITHHELD:
        parts.append(_gain(monitor, "auroc", f"In ranking the {monitor.span}s", "achieve"))
    if monitor.forecast.within:
        parts.append(
            f"A monitor has one threshold, so none of this is within `{monitor.forecast.within}`."
        )
    return sentences(parts)


def _saved(monitor: MonitorFindings) -> str:
    saved = monitor.saved
    if saved is None:
        return ""
    negatives = counted(saved.negatives, f"negative {monitor.span}")
    promise = _limit_of_promise(monitor)
    if promise:
        promise += " The thresholds that were tested rest on fewer still, and may raise more."
    else:
        promise = f"That threshold was set on {negatives}."
    return (
        f"The saved forecast {POOLINGS[saved.pooling]} (`{saved.pooling}`), and raises an alarm "
        f"above {saved.threshold:.4g}. {promise} The rate holds for {monitor.span}s like these. "
        "Longer ones have more chances of an alarm."
    )


def readers_table(monitor: MonitorFindings) -> Table:
    """Tabulate each reader's alarms. A column that no reader has a value in is left out."""
    columns = {
        "recall": ("recall", share_in_brackets),
        "false_alarms": ("false alarms", share_in_brackets),
        "false_alarms_per_response": ("per response", share_in_brackets),
        "auroc": ("AUROC", in_brackets),
        "warning": ("tokens of warning", _tokens_in_brackets),
        "early": ("early", share_in_brackets),
    }
    readers = list(monitor.forecast.readers)
    metrics = [name for name in columns if any(monitor.value(reader, name) for reader in readers)]
    poolings = monitor.poolings()
    rows: list[TableRow] = []
    for reader in readers if metrics else ():
        cells = [columns[metric][1](monitor.value(reader, metric)) for metric in metrics]
        rows.append([reader, _choices(poolings.get(reader, Counter())), *cells])
    remark = (
        f"Alarms are counted by the {monitor.span}, at thresholds that were set for "
        f"{percent(monitor.asked_rate)} false alarms. AUROC ranks the {monitor.span}s by their "
        f"highest forecast. The warning is the median number of tokens before {monitor.warns_of}, "
        "and early is the share of first alarms before the last boundary at which they could come. "
        "Those two are of the positives that were caught. Recalls can be compared only where the "
        f"false alarms are alike. {INTERVALS}"
    )
    names = ["reader", "pooling", *(columns[metric][0] for metric in metrics)]
    return Table(f"{monitor.forecast.target}-monitors", "Readers as monitors", remark, names, rows)


def _choices(poolings: Counter[str]) -> str:
    """Name the pooling that most folds chose, and how many did if they differ."""
    if len(poolings) < 2:
        return "".join(poolings)
    [(name, folds)] = poolings.most_common(1)
    return f"{name} ({folds} of {poolings.total()})"


def _tokens_in_brackets(median: Estimate | None) -> str:
    if median is None:
        return "-"
    if median.ci_low is None:
        return f"{median.value:z.0f}"
    return f"{median.value:z.0f} [{median.ci_low:z.0f}, {median.ci_high:z.0f}]"


def gain_table(monitor: MonitorFindings) -> Table:
    rows: list[TableRow] = []
    for opponent in monitor.opponents:
        auroc, recall = monitor.gain(opponent, "auroc"), monitor.gain(opponent, "matched_recall")
        if auroc or recall:
            rows.append([opponent, in_brackets(auroc), in_brackets(recall)])
    rate = f" of {percent(monitor.saved.false_alarms)}" if monitor.saved else ""
    remark = (
        f"`{JOINT_READER}` minus each opponent, paired on the same {monitor.span}s. For recall, "
        f"every reader's thresholds are moved to the same rate of false alarms{rate} on the tested "
        f"{monitor.span}s, so that a laxer threshold is no gain. {INTERVALS}"
    )
    return Table(
        f"{monitor.forecast.target}-monitor_gain",
        "What the activations add to a monitor",
        remark,
        ["opponent", "gain in AUROC", "gain in recall at equal false alarms"],
        rows,
    )
