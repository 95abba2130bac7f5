"""A fitted forecast: a linear reading of the stream at one site, and what it may be used on."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from psc_core.base.errors import PscError, damaged
from psc_core.base.notebook import Displayed
from psc_core.io.provenance import Provenance
from psc_core.io.tensors import read_tensors, write_tensors
from psc_core.model.protocol import Floats, ModelInfo
from psc_core.text.division import Division

FORECAST_FILE = "forecast.safetensors"
FORECASTS_SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "reader": pa.string(),
        "reads": pa.string(),
        "example": pa.string(),
        "document": pa.string(),
        "group": pa.string(),
        "paragraph": pa.int32(),
        "section": pa.string(),
        "prompt": pa.string(),
        "reference": pa.string(),
        "truth": pa.float64(),
        "forecast": pa.float64(),
        "ahead": pa.float64(),
        "true_class": pa.string(),
        "forecast_class": pa.string(),
    }
)
"""The columns of forecasts.parquet that come before the labels."""
Value = float | dict[str, float]
"""A number, the probability of the second of two classes, or that of each of several."""


class ForecastHeader(Provenance):
    format: str = "forecast"
    model: ModelInfo
    division: Division
    target: str
    classes: list[str]
    """Empty for a number. Of two, the second is the one whose probability is given."""
    site: str
    spread: float
    """The root mean square distance of the training streams from their mean, at that site."""


def probabilities(logits: np.ndarray, classes: int) -> np.ndarray:
    """`[examples, outputs]`: a logistic for two classes, a softmax for more, and else no change."""
    if classes == 2:
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)) if classes else logits


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Displayed):
    """What `psc forecast` has learnt to read from the activations."""

    header: ForecastHeader
    weights: np.ndarray
    """`[d_model, outputs]`, with one output unless there are more than two classes."""
    bias: np.ndarray

    def facts(self) -> dict[str, str]:
        header, classes = self.header, self.header.classes
        gives = f"the probability of {', '.join(classes if classes[2:] else classes[1:])}"
        return {
            "target": header.target,
            "gives": gives if classes else "a number",
            "model": header.model.name,
            "reads": f"the stream at {header.site}, before each {header.division.noun}",
            "section": header.division.section,
        }

    def read(self, streams: Floats) -> list[Value]:
        """From `[examples, d_model]`: the stream at `header.site`, at boundaries."""
        classes = self.header.classes
        values = probabilities(streams @ self.weights + self.bias, len(classes)).tolist()
        return [dict(zip(classes, row, strict=True)) if classes[2:] else row[0] for row in values]

    def describe(self, value: Value) -> str:
        target, classes = self.header.target, self.header.classes
        if isinstance(value, dict):
            likeliest = sorted(value, key=value.__getitem__, reverse=True)[:3]
            return f"{target}: " + ", ".join(f"{name} {value[name]:.2f}" for name in likeliest)
        return f"{target} is {classes[1]}: {value:.2f}" if classes else f"{target}: {value:.4g}"

    def require_use(self, model: ModelInfo, division: Division, stop_above: float | None) -> None:
        """Refuse boundaries that it has not been fitted on, and a threshold that it can't pass."""
        own, classes = self.header.division, self.header.classes
        self.header.model.require_same(model, "The forecast", "the response")
        if own.unit != division.unit or own.section not in (division.section, "all"):
            raise PscError(
                f"The forecast was made with --unit {own.unit} --section {own.section}, so it "
                f"says nothing at the boundaries of --unit {division.unit} "
                f"--section {division.section}."
            )
        if stop_above is not None and classes[2:]:
            raise PscError(
                f"--stop-above needs one probability, and this forecast has {len(classes)} "
                "classes. Make it again with --positive CLASS."
            )
        if stop_above is not None and classes and not 0 <= stop_above <= 1:
            raise PscError(f"--stop-above is a probability, from 0 to 1, and not {stop_above:g}.")

    def save(self, folder: Path) -> None:
        tensors = {"weights": self.weights, "bias": self.bias}
        write_tensors(folder / FORECAST_FILE, tensors, self.header.model_dump_json())


def load_forecast(path: str | os.PathLike[str]) -> Forecast:
    """From the folder that `psc forecast` wrote, or from its forecast.safetensors."""
    file = Path(path) if Path(path).is_file() else Path(path, FORECAST_FILE)
    if not file.is_file():
        raise PscError(f"{file} does not exist. `psc forecast` writes it.")
    tensors, text = read_tensors(file)
    if not text or Provenance.parse(text, file).format != "forecast":
        raise PscError(f"{file} is not a forecast. `psc forecast` writes one.")
    header = ForecastHeader.parse(text, file)
    outputs = len(header.classes) if header.classes[2:] else 1
    shapes = {"weights": (header.model.d_model, outputs), "bias": (outputs,)}
    if {name: one.shape for name, one in tensors.items()} != shapes:
        raise damaged(file, "its tensors do not fit its header")
    return Forecast(header, tensors["weights"], tensors["bias"])
