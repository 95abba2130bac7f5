"""Forecasts of futures whose true probabilities are known, for the statistics and the report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr

from psc_core import internal, kit
from psc_eval.statistics.forecast_table import ForecastTable
from support.forecast_tables import SETTINGS, example_rows, reader_method
from support.futures_tables import boundary_rows, rollout_row, write_futures_rows

FUTURES_SETTINGS = SETTINGS | {
    "futures": "made-up digest",
    "built_in": True,
    "class_outcomes": [["false"], ["true"]],
    "open_answers": False,
    "forceable": True,
    "forced_is_graded": True,
    "whole_response": False,
}
TARGET = "correct:gold"
FORCING_COST = 4


def two_classes(second):
    second = np.ravel(second)
    return np.column_stack([1 - second, second])


def wandering(generator, responses, boundaries):
    """Return `[responses, boundaries]` chances of being right, each a martingale that settles.

    The prompt and a few of the units decide most, and the last two units decide nothing.
    """
    variances = generator.dirichlet(np.full(boundaries - 1, 0.4), responses)
    variances = np.pad(variances, ((0, 0), (0, 1))) + 1e-9
    walk = (np.sqrt(variances) * generator.normal(size=variances.shape)).cumsum(1)
    to_come = variances.sum(1, keepdims=True) - variances.cumsum(1)
    return ndtr(walk / np.sqrt(to_come + 1e-6))


@dataclass
class Simulated:
    """Rollouts of known `[responses, boundaries]` chances of being right."""

    chances: np.ndarray
    examples: pd.DataFrame

    @classmethod
    def draw(cls, generator, chances, first=8, more=0, **columns):
        """Draw `first` rollouts everywhere, and `more` where those disagree."""
        flat = chances.ravel()
        first_counts = generator.multinomial(first, two_classes(flat))
        further = np.where(first_counts.max(1) < first, more, 0)
        counts = first_counts + generator.multinomial(further, two_classes(flat))
        examples = example_rows(counts[:, 1] / counts.sum(1), chances.shape[1], **columns)
        examples["class_counts"], examples["first_counts"] = list(counts), list(first_counts)
        return cls(chances, examples)

    def table(self, outputs, **settings):
        return ForecastTable(TARGET, FUTURES_SETTINGS | settings, self.examples, outputs)

    @property
    def actual(self):
        """`[examples]`: the outcome of each one's response."""
        is_right = self.chances[:, -1].repeat(self.chances.shape[1]) > 0.5
        return np.where(is_right, "true", "false")

    def forced(self, generator):
        """Return forced answers, which are right as often as a rollout from there."""
        is_right = generator.random(self.chances.size) < self.chances.ravel()
        rows = self.examples[["example", "document", "group", "written"]]
        return rows.assign(
            target=TARGET,
            remaining=10 * self.chances.shape[1] - rows["written"],
            cost=FORCING_COST,
            text="The answer is 7.",
            outcome=np.where(is_right, "true", "false"),
            confidence=ndtr(is_right + generator.normal(size=len(rows))),
            actual=self.actual,
        )

    def write(self, folder, outputs, forced=None, target=TARGET, **settings):
        """Write the tables of `psc forecast --futures`, and return their paths."""
        folder = Path(folder)
        settings = FUTURES_SETTINGS | settings
        paths = [self._write_forecasts(folder / "forecasts.parquet", outputs, target, settings)]
        if forced is not None:
            table = pa.Table.from_pandas(forced.assign(target=target), internal.FORCED_SCHEMA)
            header = kit.Provenance(format="forced", settings={"target": target})
            kit.write_table(folder / "forced.parquet", [table], internal.FORCED_SCHEMA, header)
            paths.append(folder / "forced.parquet")
        return paths + self._write_rollouts(folder / "futures", target, settings["classes"])

    def _write_forecasts(self, path, outputs, target, settings):
        classes = np.array(settings["classes"])
        commonest = np.stack(self.examples["class_counts"]).argmax(1)
        tables = [
            self.examples.assign(
                target=target,
                reader=reader,
                reads="",
                forecast=probabilities[:, 1] if len(classes) == 2 else probabilities.max(1),
                true_class=classes[commonest],
                forecast_class=classes[probabilities.argmax(1)],
                class_probabilities=list(probabilities),
            )
            for reader, probabilities in outputs.items()
        ]
        rows = pd.concat(tables)
        labels = [
            (name, pa.string()) for name in rows if name not in internal.FORECASTS_SCHEMA.names
        ]
        columns = [field for field in internal.FORECASTS_SCHEMA if field.name in rows]
        schema = pa.schema([*columns, *labels])
        methods = {reader: reader_method(reader) for reader in outputs}
        header = kit.Provenance(format="forecasts", settings=settings, methods=methods)
        table = pa.Table.from_pandas(rows, schema, preserve_index=False)
        kit.write_table(path, [table], schema, header)
        return path

    def _write_rollouts(self, folder, target, classes):
        responses, units = self.chances.shape
        boundaries = []
        for number in range(responses):
            boundaries += boundary_rows(f"d{number:05}", units, self.actual[number * units])
        rollouts = []
        for boundary, (_, row) in zip(boundaries, self.examples.iterrows(), strict=True):
            boundary["example"] = row["example"]
            outcomes = np.repeat(classes, row["class_counts"])
            rollouts += [rollout_row(boundary, *numbered) for numbered in enumerate(outcomes)]
        return write_futures_rows(folder, boundaries, rollouts, outcome=target).tables()
