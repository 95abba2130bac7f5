"""The figures of a comparison of decoders."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from psc_core.internal import Row
from psc_eval.database.queries import executed
from psc_eval.findings.contest import ContestFindings
from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.run_results import OFF_CURVE, RunResults
from psc_eval.report.figures.figure import (
    Dot,
    ReportFigure,
    canvas,
    dot_plot,
    inputs_style,
    label,
)
from psc_eval.report.figures.training_curve import training_curve
from psc_eval.report.names import (
    CHEAT_TOKENS,
    NO_VERDICT,
    inputs_heading,
    metric_meaning,
    metric_title,
)
from psc_eval.report.verdicts import opponent_in_words
from psc_eval.report.wording import span
from psc_eval.statistics.readers import TEXT_READER

_RUBRIC_AXES = ("coherence", "subject", "entities", "details", "structure", "terminology")
_MOST_VIOLIN_POINTS = 8000
_CONTROLS = {
    "context": "the visible text alone",
    "shuffled across": "another prompt's activations",
    "shuffled within": "an earlier point's activations",
}
_EXAMPLE_SCORES = f"""
    SELECT decoder, example, metric, value FROM _example_scores
    SEMI JOIN (FROM compared_examples WHERE {OFF_CURVE}) USING (run, example)
    WHERE run = ? AND metric = ? AND {OFF_CURVE} AND value IS NOT NULL
    ORDER BY decoder, value, example"""
_TAU = "This is Kendall's tau, which is 1 for the same order and 0 for unrelated ones."


def decoder_figures(findings: DecoderFindings) -> Iterator[ReportFigure]:
    results = findings.results
    yield from _scores(results)
    yield from _contest(findings.contest)
    if not results.decoders:
        return
    yield from training_curve(findings.yardsticks)
    yield from _gains(findings)
    yield from _cheat_tokens(results)
    yield from _distributions(results)
    yield from _rubric(results)
    yield from _correlations(results)


def score_rows(results: RunResults) -> dict[str, Row]:
    """Return each decoder's row of the view `summary`, for the run's metric."""
    rows = results.view("summary", f"metric = ? AND {OFF_CURVE}", results.metric)
    return {row["decoder"]: row for row in rows}


def cheat_token_rows(results: RunResults) -> dict[str, Row]:
    """Return each decoder's row of the view `cheat_tokens`, with the ends of the scale."""
    worth = DecoderFindings(results).worth
    rows = {}
    for row in results.view("cheat_tokens", "metric = ?", results.metric):
        scale = worth.get(row["decoder"])
        if scale:
            rows[row["decoder"]] = row | {"least": scale.least, "most": scale.most}
    return rows


def _scores(results: RunResults) -> Iterator[ReportFigure]:
    """Draw the decoders that answered the same examples, and did not see their answers."""
    complete = [results.decoders[name] for name in results.complete_decoders]
    honest = [decoder for decoder in complete if decoder.role not in ("cheat", "smaller")]
    decoders = honest or complete
    if not decoders:
        return
    rows = score_rows(results)
    dots = [
        Dot(decoder.name, rows[decoder.name], inputs_style(decoder.inputs), inputs_heading(decoder))
        for decoder in decoders
    ]
    yield ReportFigure(
        "scores",
        f"The mean {results.metric} of each decoder's guesses at "
        f"{span([dot.row['n'] for dot in dots])} {results.noun}s, with 95% intervals. "
        f"{metric_meaning(results)}",
        dot_plot(dots, "mean", metric_title(results)),
        [dot.row for dot in dots],
    )


def _contest(contest: ContestFindings) -> Iterator[ReportFigure]:
    """Draw what each model's activations add to the text, if the contest is a fair one."""
    rows = {
        row["reader"]: row for row in contest.results.view("contest_gain", "other = ?", TEXT_READER)
    }
    dots = []
    for name, reader in contest.readers.items():
        if name in rows and reader.role in ("joint", "untrained", "peer"):
            is_studied = reader.role == "joint"
            style = inputs_style("activations+context" if is_studied else "context")
            whose = "the studied model" if is_studied else opponent_in_words(reader)
            dots.append(Dot(name, rows[name], style, whose))
    if dots and not contest.flaws:
        yield ReportFigure(
            "contest",
            "The text with each model's activations minus the text alone, in the contest, with "
            "95% intervals. The verdicts rest on the paired differences between these readers.",
            dot_plot(dots, "difference", "difference in cosine", mark_zero=True),
            [dot.row for dot in dots],
        )


def _gains(findings: DecoderFindings) -> Iterator[ReportFigure]:
    results = findings.results
    fair = {(gain.contrast.method, gain.contrast.other) for gain in findings.gains}
    rows = results.view("activation_gain", f"metric = ? AND {OFF_CURVE}", results.metric)
    rows = [row for row in rows if (row["decoder"], row["other"]) in fair]
    if not rows:
        return
    rows.sort(key=lambda row: (row["control"], list(results.decoders).index(row["decoder"])))
    dots = []
    for row in rows:
        style = inputs_style(results.decoders[row["decoder"]].inputs)
        control = _CONTROLS.get(row["control"], row["control"])
        dots.append(Dot(row["decoder"], row, style, f"against {control}"))
    yield ReportFigure(
        "gains",
        f"Each decoder minus its control, on the same examples, with 95% intervals. {NO_VERDICT}",
        dot_plot(dots, "difference", f"difference in {metric_title(results)}", mark_zero=True),
        rows,
    )


def _cheat_tokens(results: RunResults) -> Iterator[ReportFigure]:
    rows = cheat_token_rows(results)
    dots = []
    for name, decoder in results.decoders.items():
        if name not in rows or decoder.role in ("cheat", "shuffled", "smaller"):
            continue
        title = f"{name} (at least)" if rows[name]["off_curve"] == "above" else name
        dots.append(Dot(title, rows[name], inputs_style(decoder.inputs), inputs_heading(decoder)))
    if dots:
        yield ReportFigure(
            "cheat-tokens",
            f"{CHEAT_TOKENS} The scale ends at the largest cheat. Lines are 95% intervals.",
            dot_plot(dots, "tokens", "cheat tokens"),
            [dot.row for dot in dots],
        )


def _distributions(results: RunResults) -> Iterator[ReportFigure]:
    decoders = list(results.decoders)
    metrics = [metric for metric in results.metrics if not metric.startswith("rubric_")][:2]
    for metric in metrics:
        with executed(results.db, _EXAMPLE_SCORES, [results.run, metric]) as result:
            scores = result.df()
        if scores.empty:
            continue
        figure, [axes] = canvas(0.55 + 0.2 * len(decoders))
        drawn: list[Row] = []
        for decoder, rows in scores.groupby("decoder"):
            step = 1 + len(rows) * len(decoders) // _MOST_VIOLIN_POINTS
            drawn += rows[::step].to_dict("records")
            _draw_violin(axes, results, decoder, metric, rows["value"].to_numpy()[::step])
        axes.set_xlabel(label(metric_title(results, metric)))
        _name_rows(axes, decoders)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        caption = (
            f"How the {metric} is spread over the examples that each decoder answered, with the "
            f"mean and its 95% interval. {metric_meaning(results, metric)}"
        )
        if len(drawn) < len(scores):
            caption += " The shapes are of evenly spaced ranks of the scores."
        name = "distributions" if metric == metrics[0] else f"distributions-of-{metric}"
        yield ReportFigure(name, caption, figure, drawn)


def _draw_violin(
    axes: Axes, results: RunResults, decoder: str, metric: str, values: np.ndarray
) -> None:
    place = list(results.decoders).index(decoder)
    if np.ptp(values) > 1e-9:
        color = inputs_style(results.decoders[decoder].inputs)["color"]
        parts = axes.violinplot(
            [values], [place], orientation="horizontal", showextrema=False, widths=0.9
        )
        for body in parts["bodies"]:  # type: ignore[attr-defined]
            body.set(color=color, alpha=0.65, linewidth=0)
    mean = results.means.get((decoder, metric))
    if mean:  # It has none while it is being scored.
        low, value, high = np.array([mean.ci_low, mean.value, mean.ci_high], float)
        axes.plot([low, high], [place, place], color="black")
        axes.plot(value, place, "o", color="black", markersize=2.5)


def _name_rows(axes: Axes, decoders: list[str]) -> None:
    axes.set_ylim(len(decoders) - 0.4, -0.6)
    axes.set_yticks(range(len(decoders)), [label(decoder) for decoder in decoders])


def _rubric(results: RunResults) -> Iterator[ReportFigure]:
    levels = results.view("rubric_levels")
    by_axis = {}
    for axis in _RUBRIC_AXES:
        rows = [row for row in levels if row["metric"] == f"rubric_{axis}"]
        if rows:
            by_axis[axis] = rows
    if not by_axis:
        return
    decoders = list(results.decoders)
    shades = colormaps["Blues"](np.linspace(0.12, 0.95, 5))
    height = 0.6 + len(by_axis) * (0.3 + 0.14 * len(decoders))
    figure, panels = canvas(height, len(by_axis), sharex=True)
    for axes, (axis, rows) in zip(panels, by_axis.items(), strict=True):
        for row in rows:
            shade = shades[min(row["level"], len(shades) - 1)]
            axes.barh(
                decoders.index(row["decoder"]), row["share"], color=shade, zorder=row["level"]
            )
        axes.set(title=axis, xlim=(0, 1))
        _name_rows(axes, decoders)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(2))
    patches = [Patch(color=shade) for shade in shades]
    grades = [str(grade) for grade in range(len(shades))]
    figure.legend(patches, grades, loc="outside upper center", ncols=5, title="grade")
    caption = "A language model's grades. A shade ends at the share that got at least its grade."
    yield ReportFigure(
        "rubric", caption, figure, [row for rows in by_axis.values() for row in rows]
    )


def _correlations(results: RunResults) -> Iterator[ReportFigure]:
    decoders = list(results.decoders)
    for metric in dict.fromkeys([results.metric, "rubric_subject", "length"]):
        rows = results.view("correlations", "metric = ? AND other_metric = metric", metric)
        if rows:
            taus = {(row["decoder"], row["other_decoder"]): row["tau"] for row in rows}
            caption = f"Do two decoders rank the examples alike in {metric}? {_TAU}"
            yield ReportFigure(f"correlations-of-{metric}", caption, _heatmap(decoders, taus), rows)
    for decoder in decoders[:2]:
        rows = results.view("correlations", "decoder = ? AND other_decoder = decoder", decoder)
        if rows:
            taus = {(row["metric"], row["other_metric"]): row["tau"] for row in rows}
            caption = f"Do two scores rank the guesses of {decoder} alike? {_TAU}"
            figure = _heatmap(results.metrics, taus)
            yield ReportFigure(f"correlations-of-{decoder}", caption, figure, rows)


def _heatmap(names: list[str], taus: dict[tuple[str, str], float | None]) -> Figure:
    """Draw a square of correlations. Columns go by the rows' numbers, to leave room for names."""
    grid = np.array([[taus.get((row, column)) for column in names] for row in names], float)
    figure, [axes] = canvas(0.85 + 0.14 * max(6, len(names)))
    image = axes.pcolormesh(grid, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=0.5)
    middles = np.arange(len(names)) + 0.5
    step = 1 + len(names) // 10
    axes.set_xticks(middles[::step], [str(index + 1) for index in range(0, len(names), step)])
    numbered = [f"{label(name)} {number:2}" for number, name in enumerate(names, 1)]
    axes.set_yticks(middles, numbered, size=7)
    axes.set(ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0)
    figure.colorbar(image, location="bottom", ticks=[-1, 0, 1], label="Kendall's tau")
    return figure
