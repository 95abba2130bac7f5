"""One run's methods, estimates and settings, read from the database and put in order."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from psc_core import Division
from psc_core.internal import Row
from psc_eval.database.connection import reading
from psc_eval.database.queries import fetch
from psc_eval.statistics.cheat_tokens import METRICS_OF_FORM
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.flaws import Flaw, changes_between_runs, find_flaws

OFF_CURVE = "x IS NULL AND condition IS NULL"
"""The SQL condition for rows that are no point of a probe's curve."""
NEARLY_ALL = 0.9
"""The share of the examples that a decoder must have answered to stand for all of them."""
_PREFERRED_METRICS = (
    "cosine",
    "bleurt",
    "rubric_subject",
    "bleu",
    "rougeL",
    "perplexity",
    "repetition",
)
_PEERS_ACTIVATIONS = "another model's activations"
_INPUTS_IN_ORDER = (
    "activations",
    "activations+context",
    _PEERS_ACTIVATIONS,
    "shuffled activations",
    "context",
    "reference",
    "nothing",
    "rollout",
)
_INPUTS_OF_ROLE = {"blank": "nothing", "cheat": "reference", "ceiling": "rollout"}


@dataclass(frozen=True)
class RunMethod:
    """A row of `_methods`: a decoder, a map, a reader or a push of a forecast's steering."""

    kind: str
    target: str | None
    name: str
    role: str
    description: str
    family: str | None
    reads: str | None
    shuffle: str | None
    true_tokens: int | None
    model: str | None
    """With `parameters`, the model whose activations an opponent reads."""
    parameters: int | None
    training_examples: int | None = None
    full_fit: str | None = None
    """If the run has this decoder with several amounts of training, the one with most."""

    @property
    def inputs(self) -> str:
        """What it reads, by which results are grouped. It is empty if that is not declared."""
        if self.role == "shuffled":
            return "shuffled activations"
        if self.role == "smaller":
            return "as its full fit does, with less training"
        if (self.kind, self.role) == ("decoder", "peer"):
            return _PEERS_ACTIVATIONS
        return self.reads or _INPUTS_OF_ROLE.get(self.role, "")

    @property
    def is_baseline(self) -> bool:
        return self.role in ("cheat", "blank", "shuffled", "ceiling", "peer", "smaller")


@dataclass(frozen=True)
class RunSource:
    """A row of the view `settings`: a decoder, a map, a forecast or a scorer."""

    kind: str
    name: str
    file: str | None
    settings: Row
    packages: dict[str, str]


class RunResults:
    def __init__(self, db: Path, run: str, metric: str = "") -> None:
        """The findings go by `metric`, or else by the metric that suits the run best."""
        self.db = db
        self.run = run
        self._wanted_metric = metric
        about = self.view("runs")
        self.model: str | None = about[0]["model"] if about else None
        self.revision: str | None = about[0]["revision"] if about else None
        self.parameters: int | None = about[0]["parameters"] if about else None

    def view(self, name: str, where: str = "true", *parameters: Any) -> list[Row]:
        """Return this run's rows of a view."""
        sql = f"FROM {name} WHERE run = ? AND {where} ORDER BY ALL"
        return fetch(self.db, sql, [self.run, *parameters])

    # How the run was made

    @cached_property
    def sources(self) -> list[RunSource]:
        return [
            RunSource(
                kind=row["kind"],
                name=row["name"],
                file=row["file"],
                settings=json.loads(row["settings"] or "{}"),
                packages=json.loads(row["packages"] or "{}"),
            )
            for row in self.view("settings")
        ]

    def settings_of(self, kind: str, name: str) -> Row:
        """Return the settings that one source has recorded."""
        return next(
            source.settings for source in self.sources if (source.kind, source.name) == (kind, name)
        )

    def setting(self, key: str) -> Any:
        """Return the first value that any source has recorded for a setting, or None."""
        for source in self.sources:
            if source.settings.get(key):
                return source.settings[key]
        return None

    @cached_property
    def noun(self) -> str:
        """What a sentence calls one unit."""
        unit = self.setting("unit")
        if not unit and not self.model:
            return "passage"
        return Division(unit or "paragraph").noun.replace("unit", "passage")

    @property
    def probe(self) -> Row:
        """The settings of the probe that the run is of. They are empty for any other run."""
        return self.setting("probe") or {}

    @property
    def knows_groups(self) -> bool:
        """Whether the tables say which of their examples belong together."""
        sql = """SELECT 1 FROM predictions
            WHERE run = ? AND coalesce("group", document) IS NOT NULL LIMIT 1"""
        return bool(fetch(self.db, sql, [self.run]))

    @cached_property
    def warnings(self) -> list[str]:
        return [row["warning"] for row in self.view("warnings")]

    @cached_property
    def _flaws(self) -> list[Flaw]:
        with reading(self.db) as connection:
            return find_flaws(connection, self.run)

    def is_flaw(self, warning: str) -> bool:
        """Return whether a warning is one that withholds verdicts."""
        return any(flaw.reason == warning for flaw in self._flaws)

    def flaws_of(self, kind: str, *names: str) -> list[str]:
        """Return why it is unfair to compare these sources of one kind. Mostly, nothing is."""
        return list(dict.fromkeys(flaw.reason for flaw in self._flaws if flaw.spoils(kind, names)))

    def changes_of_recipe(self, decoder: str, other: "RunResults") -> list[str]:
        """List how a decoder was fitted or run otherwise in another run."""
        with reading(self.db) as connection:
            return changes_between_runs(connection, decoder, self.run, other.run)

    @property
    def has_decoder_findings(self) -> bool:
        """Whether it has a contest, or decoders that are no points of a probe."""
        has_curves = any(mean.is_on_curve for mean in self.estimates(kind="decoder"))
        has_decoders = self.means or (self.decoders and not has_curves)
        return bool(has_decoders or self.methods_of("contest"))

    @property
    def has_rollouts(self) -> bool:
        """Whether it has taken in a folder of `psc resample`."""
        return any(source.kind == "rollouts" for source in self.sources)

    @property
    def has_ceiling(self) -> bool:
        """Whether its guesses are scored against rollouts, and so stand beside another rollout."""
        return any(method.role == "ceiling" for method in self.methods)

    # Metrics

    @cached_property
    def _metric_rows(self) -> dict[str, Row]:
        return {row["metric"]: row for row in self.view("metrics")}

    def better(self, metric: str) -> str:
        """Return which way a metric is better: `higher`, `lower` or `neither`."""
        return self._metric_rows.get(metric, {}).get("better", "higher")

    def scorer_of(self, metric: str) -> str:
        return self._metric_rows.get(metric, {}).get("scorer", "")

    def scorer_settings(self, metric: str) -> list[Row]:
        wanted = "scorer", self.scorer_of(metric)
        return [source.settings for source in self.sources if (source.kind, source.name) == wanted]

    @cached_property
    def metrics(self) -> list[str]:
        """The decoders' metrics: the most useful first, and last any without direction or value."""
        scored: dict[str, set[str]] = {}
        for mean in self.estimates(kind="decoder", statistic="mean", part="all"):
            decoders = scored.setdefault(mean.metric, set())
            if mean.n:
                decoders.add(mean.method)

        def rank(metric: str) -> tuple:
            return (
                metric != self._wanted_metric,
                not scored[metric],
                self.better(metric) == "neither",
                metric in METRICS_OF_FORM,
                -len(scored[metric]),
                _place_in(_PREFERRED_METRICS, metric),
                metric,
            )

        return sorted(scored, key=rank)

    @property
    def metric(self) -> str:
        """The metric that the decoders' findings go by."""
        return self.metrics[0] if self.metrics else ""

    @property
    def measures_closeness(self) -> bool:
        """Whether that metric says anything about how near a guess is to its reference."""
        return self.metric not in METRICS_OF_FORM and self.better(self.metric) != "neither"

    # Estimates

    @cached_property
    def _estimates(self) -> list[Estimate]:
        rows = fetch(
            self.db,
            """SELECT * EXCLUDE (run) FROM (
                FROM _estimates WHERE statistic NOT IN ('difference', 'tau')
                UNION ALL FROM _contrasts
            ) WHERE run = ? ORDER BY method, other_run, other, metric, condition, x, nearest""",
            [self.run],
        )
        return [Estimate(**row) for row in rows]

    def estimates(self, **fields: Any) -> list[Estimate]:
        """Return the estimates whose fields have these values. Contrasts come both ways."""
        matches = self._estimates
        for name, value in fields.items():
            matches = [estimate for estimate in matches if getattr(estimate, name) == value]
        return matches

    def decoder_estimates(self, statistic: str, **fields: Any) -> list[Estimate]:
        """Return the decoders' estimates of the run's metric, without those on a probe's curves."""
        return self.estimates(
            statistic=statistic,
            kind="decoder",
            metric=self.metric,
            condition=None,
            x=None,
            **fields,
        )

    @cached_property
    def means(self) -> dict[tuple[str, str], Estimate]:
        """The mean over all examples, by decoder and metric."""
        means = self.estimates(kind="decoder", statistic="mean", part="all", condition=None, x=None)
        return {(mean.method, mean.metric): mean for mean in means}

    @cached_property
    def scores(self) -> dict[str, Estimate]:
        """Each decoder's mean of the run's metric, if it has one."""
        means = (self.means.get((name, self.metric)) for name in self.decoders)
        return {mean.method: mean for mean in means if mean and mean.n}

    @cached_property
    def contrasts(self) -> dict[tuple[str, str | None], Estimate]:
        """One decoder minus another, in the run's metric."""
        contrasts = self.decoder_estimates("difference", other_run=None, part=None)
        return {(contrast.method, contrast.other): contrast for contrast in contrasts}

    # Methods

    @cached_property
    def methods(self) -> list[RunMethod]:
        sql = "SELECT * EXCLUDE (run) FROM _methods WHERE run = ? ORDER BY name"
        return [RunMethod(**row) for row in fetch(self.db, sql, [self.run])]

    def methods_of(self, kind: str, target: str | None = None) -> list[RunMethod]:
        return [method for method in self.methods if (method.kind, method.target) == (kind, target)]

    @cached_property
    def controls(self) -> list[Row]:
        """The rows of the view `controls`."""
        return self.view("controls")

    def controls_of(self, method: str, kind: str, target: str | None = None) -> dict[str, str]:
        """Return the role of each control of a method, by the control's name."""
        return {
            row["control"]: row["role"]
            for row in self.controls
            if (row["kind"], row["target"], row["method"]) == (kind, target, method)
        }

    @cached_property
    def decoders(self) -> dict[str, RunMethod]:
        """The decoders in the order in which they are shown: by their inputs, the best first."""

        def rank(decoder: RunMethod) -> tuple:
            mean = self.means.get((decoder.name, self.metric))
            shortfall = -mean.merit if mean and mean.n else inf
            inputs = decoder.inputs
            is_undeclared = not inputs
            return _place_in(_INPUTS_IN_ORDER, inputs), is_undeclared, inputs, shortfall

        return {decoder.name: decoder for decoder in sorted(self.methods_of("decoder"), key=rank)}

    def with_role(self, role: str) -> list[str]:
        """Return the scored decoders of a role, the best first."""
        return self.ranked(name for name in self.scores if self.decoders[name].role == role)

    def ranked(self, decoders: Iterable[str]) -> list[str]:
        """Sort decoders by their contrasts, since their means may be of different examples."""
        names = list(decoders)

        def defeats(name: str) -> int:
            contrasts = (self.contrasts.get((name, other)) for other in names)
            return sum(contrast.merit < 0 for contrast in contrasts if contrast)

        return sorted(names, key=defeats)

    @cached_property
    def complete_decoders(self) -> list[str]:
        """The decoders that skipped next to nothing, so that their means can stand side by side."""
        most = max((mean.n for mean in self.scores.values()), default=0)
        return [name for name, mean in self.scores.items() if mean.n >= NEARLY_ALL * most]

    @cached_property
    def main_decoders(self) -> list[str]:
        """The few decoders that stand for the run."""
        declared = [*self.with_role("activations"), *self.with_role("text")[:1]]
        others = [name for name in self.scores if not self.decoders[name].is_baseline]
        return declared or self.ranked(others) or list(self.scores)

    @property
    def largest_sample(self) -> Estimate:
        """The score of the decoder that answered most examples."""
        return max(self.scores.values(), key=lambda mean: mean.n)


def _place_in(order: tuple[str, ...], name: str) -> int:
    """Return a name's index. One that is not listed comes after all that are."""
    return order.index(name) if name in order else len(order)
