"""The best decoder beside its yardsticks, and its training curve, in words and as tables."""

from psc_eval.findings.yardsticks import PARTS, Yardsticks
from psc_eval.report.names import INTERVALS, NO_VERDICT, descriptions, metric_title
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.verdicts import BETTER
from psc_eval.report.wording import (
    counted,
    evidence,
    in_brackets,
    listed,
    sentences,
    short,
    with_interval,
)

_PARTS_IN_WORDS = {
    "all": "all {noun}s",
    "body": "body {noun}s",
    "body_after_body": "body {noun}s that follow no heading",
    "not_repeated": "{noun}s that repeat no earlier one",
    "body_not_repeated": "body {noun}s that repeat no earlier one",
}
_WHOLES = {"body": "all", "body_after_body": "body", "body_not_repeated": "body"}
"""The parts that get a sentence if they are smaller than their whole."""


def against_the_copy(yardsticks: Yardsticks) -> str:
    """Say whether the best decoder beats the copy: overall, and in the parts of the body."""
    noun = yardsticks.results.noun
    contrasts = yardsticks.contrasts(yardsticks.copy)
    if "all" not in contrasts:
        return ""
    overall = contrasts["all"]
    parts = [
        f"`{overall.method}` is {BETTER[overall.lead]} than `{overall.other}` "
        f"{evidence(overall, noun)}."
    ]
    for part, whole in _WHOLES.items():
        contrast = contrasts.get(part)
        if contrast and contrast.n < contrasts[whole].n:
            among = _PARTS_IN_WORDS[part].format(noun=noun)
            parts.append(
                f"Among {among}, it is {BETTER[contrast.lead]} {evidence(contrast, noun)}."
            )
    ratio = yardsticks.perplexity_ratios.get(overall.method)
    if ratio and overall.method != "continuation":
        parts.append(f"Its median perplexity is {short(ratio)} times that of `continuation`.")
    return sentences(parts)


def more_training(yardsticks: Yardsticks) -> str:
    """Give each trained decoder's scores by the size of its training set."""
    results = yardsticks.results
    parts = []
    for full_fit, rows in yardsticks.training_curves.items():
        scores = [f"{short(row['mean'])} from {row['training_examples']:,}" for row in rows]
        parts.append(
            f"On the same {counted(rows[0]['n'], results.noun)}, `{full_fit}` scores "
            f"{listed(scores)} training examples."
        )
    copy = yardsticks.on_training_curve("mean", yardsticks.copy)
    if parts and copy:
        parts.append(f"There, `{copy.method}` scores {with_interval(copy)}.")
    return sentences(parts)


def yardstick_table(yardsticks: Yardsticks) -> Table:
    results = yardsticks.results
    noun = results.noun
    by_yardstick = {
        name: contrasts
        for name in (yardsticks.copy, yardsticks.cheat)
        if (contrasts := yardsticks.contrasts(name))
    }
    rows: list[TableRow] = []
    for part in PARTS:
        contrasts_of_part = [contrasts.get(part) for contrasts in by_yardstick.values()]
        if any(contrasts_of_part):
            cells: list[str | int] = [_PARTS_IN_WORDS[part].format(noun=noun)]
            for contrast in contrasts_of_part:
                cells += [in_brackets(contrast), contrast.n if contrast else ""]
            rows.append(cells)
    columns = [column for name in by_yardstick for column in (f"minus {name}", "n")]
    return Table(
        "yardsticks",
        f"{yardsticks.best} against its yardsticks",
        f"Paired differences in {metric_title(results)}. A body {noun} is neither a heading nor a "
        "response's first. One that repeats an earlier one flatters a copy, and one that follows "
        f"a heading leaves it only that to copy. {INTERVALS} {NO_VERDICT} "
        "The view `breakdown_comparisons` has every decoder.",
        ["among", *columns],
        rows if len(rows) > 1 else [],
        descriptions(results),
    )


def training_table(yardsticks: Yardsticks) -> Table:
    results = yardsticks.results
    rows: list[TableRow] = []
    for curve in yardsticks.training_curves.values():
        for row in curve:
            mean = yardsticks.on_training_curve("mean", row["decoder"])
            cells = [row["decoder"], row["training_examples"], in_brackets(mean)]
            if yardsticks.copy:
                difference = yardsticks.on_training_curve("difference", row["decoder"])
                cells.append(in_brackets(difference))
            rows.append([*cells, row["n"]])
    against_copy = [f"minus {yardsticks.copy}"] if yardsticks.copy else []
    return Table(
        "training-curve",
        "By the amount of training",
        f"On the examples that all these decoders answered. {INTERVALS} They leave out the luck "
        "of each fit.",
        ["decoder", "training examples", metric_title(results), *against_copy, "n"],
        rows,
        descriptions(results),
    )
