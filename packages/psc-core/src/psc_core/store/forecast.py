"""A fitted forecast: a linear reading of the stream at one site, and what it may be used on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, computed_field

from psc_core.base.errors import PscError, damaged
from psc_core.base.notebook import Displayed
from psc_core.model.protocol import ModelInfo
from psc_core.model.request import Floats
from psc_core.store.checkpoints import CheckpointHeader, read_checkpoint, write_checkpoint
from psc_core.store.old_formats import upgrade_forecast_header
from psc_core.store.pooling import Pooling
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
        "fold": pa.int32(),
        "written": pa.int32(),
        # Only a forecast with a threshold has these five.
        "unpooled": pa.float64(),  # The reading of this boundary alone.
        "pooling": pa.string(),  # What this reader chose in this fold's training groups.
        "alarm_threshold": pa.float64(),  # Likewise. A forecast above it is an alarm.
        "alarm_span": pa.string(),  # The response or conversation that alarms are counted by.
        "tokens_left": pa.int32(),  # From the boundary to the end of that span.
        # A forecast of futures alone has these three, in the order of the header's `classes`.
        "class_probabilities": pa.list_(pa.float64()),
        "class_counts": pa.list_(pa.int32()),  # Of the boundary's plain rollouts.
        # Of as many of those as every boundary got. Later ones may depend on what these showed.
        "first_counts": pa.list_(pa.int32()),
    }
)
"""The columns of forecasts.parquet that come before the labels."""
ALARM_COLUMNS = ("unpooled", "pooling", "alarm_threshold", "alarm_span", "tokens_left")
"""The columns of forecasts.parquet that only a forecast with a threshold has."""
FORCED_SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "example": pa.string(),
        "document": pa.string(),
        "group": pa.string(),
        "written": pa.int32(),  # The tokens of the response before the boundary.
        "remaining": pa.int32(),  # And those after it.
        "cost": pa.int32(),  # The tokens of the cue, with any markers, and of the forced answer.
        "text": pa.string(),  # Those same tokens as text.
        "outcome": pa.string(),  # That of the forced answer.
        "confidence": pa.float64(),  # The model's probability of that answer, if it is known.
        "actual": pa.string(),  # The outcome of the response itself.
    }
)
"""The columns of forced.parquet, which has a row for each boundary where an answer was forced."""
Value = float | dict[str, float]
"""A number, the probability of the second of two classes, or that of each of several."""


class Alarm(BaseModel):
    """The threshold above which a forecast raises an alarm, and what it rests on."""

    threshold: float
    """A probability."""
    false_alarms: float
    """The rate that it can promise: the one that was asked, or more if negatives were too few."""
    negatives: int
    """How many negative responses or conversations it was set on."""
    boundaries: float
    """How many boundaries those had on average. Longer ones have more chances of an alarm."""


class ForecastHeader(CheckpointHeader):
    """What a forecast records beyond any checkpoint. It has one site."""

    noun = "forecast"
    command = "psc forecast"

    format: str = "forecast"
    division: Division
    target: str
    horizon: int | None = None
    """If set, the target is asked only of the next so many tokens."""
    classes: list[str]
    """Empty for a number. Of two, the second is the one whose probability is given."""
    spread: float
    """The root mean square distance of the training streams from their mean, at the site."""
    is_outcome: bool | None = None
    """Whether the target is an outcome, and not a label. An older forecast does not say."""
    pooling: Pooling = Pooling()
    monitored: Literal["response", "conversation"] | None = None
    """What false alarms are counted by, if the forecast has an `alarm`."""
    alarm: Alarm | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def site(self) -> str:
        return self.sites[0]

    @property
    def false_alarms(self) -> float | None:
        """The share of negative responses or conversations that the threshold may flag."""
        return self.alarm.false_alarms if self.alarm else None

    @property
    def target_in_words(self) -> str:
        if self.horizon is None:
            return self.target
        return f"{self.target} within {self.horizon} tokens"

    @property
    def is_multiclass(self) -> bool:
        """Whether the target has more than two classes, and so an output for each."""
        return len(self.classes) > 2

    @classmethod
    def upgrade(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return upgrade_forecast_header(fields)


def probabilities(logits: np.ndarray, classes: int) -> np.ndarray:
    """Turn `[examples, outputs]` logits into probabilities. A number, of 0 classes, is kept."""
    if classes == 0:
        return logits
    if classes == 2:
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Displayed):
    """What `psc forecast` has learnt to read from the activations."""

    header: ForecastHeader
    weights: np.ndarray
    """`[d_model, outputs]`, with one output unless there are more than two classes."""
    bias: np.ndarray
    query: np.ndarray | None = None
    """`[d_model + 1]`, with a bias last: how telling a boundary is, if attention pools them."""
    trained_on: frozenset[str] = frozenset()
    """The `prompt_key` of each prompt that it has learnt from. An older forecast has none."""

    @property
    def threshold(self) -> float | None:
        """A response is flagged once a value of `follow` is above this, if there is one."""
        return self.header.alarm.threshold if self.header.alarm else None

    def facts(self) -> dict[str, str]:
        header = self.header
        if header.is_multiclass:
            gives = f"the probability of {', '.join(header.classes)}"
        elif header.classes:
            gives = f"the probability of {header.classes[1]}"
        else:
            gives = "a number"
        facts = {
            "target": header.target_in_words,
            "gives": gives,
            "model": header.model.name,
            "reads": f"the stream at {header.site}, before each {header.division.noun}",
            "section": header.division.section,
        }
        if header.alarm:
            facts["pooling"] = header.pooling.name
            facts["threshold"] = (
                f"{header.alarm.threshold:.3g}, for false alarms in "
                f"{100 * header.alarm.false_alarms:.2g}% of {header.monitored}s"
            )
        return facts

    def read(self, streams: Floats) -> list[Value]:
        """Read each of `[examples, d_model]` streams by itself. They are of `header.site`."""
        classes = self.header.classes
        rows = probabilities(streams @ self.weights + self.bias, len(classes)).tolist()
        if self.header.is_multiclass:
            return [dict(zip(classes, row, strict=True)) for row in rows]
        return [row[0] for row in rows]

    def follow(self, streams: Floats) -> list[Value]:
        """Forecast at each boundary of one response, from all its `[boundaries, d_model]` so far.

        The streams must start at the response's first boundary, and stand in their order.
        """
        return Follower(self).extend(streams)

    def is_alarm(self, value: Value) -> bool | None:
        """Return whether a value of `follow` is above the threshold, or None if there is none."""
        if self.threshold is None or isinstance(value, dict):
            return None
        return value > self.threshold

    def push(self, strength: float, direction: np.ndarray | None = None) -> np.ndarray:
        """Return `[d_model]` to add to the stream, as long as `strength` times the `spread`.

        Unless another `direction` is given, a positive strength raises the forecast.
        """
        if direction is None:
            direction = self.weights[:, 0]
        return strength * self.header.spread * direction / (np.linalg.norm(direction) or 1)

    def describe(self, value: Value) -> str:
        """Put a value that `read` gave into a few words."""
        target, classes = self.header.target_in_words, self.header.classes
        if isinstance(value, dict):
            likeliest = sorted(value, key=value.__getitem__, reverse=True)[:3]
            return f"{target}: " + ", ".join(f"{name} {value[name]:.2f}" for name in likeliest)
        if classes:
            return f"{target} is {classes[1]}: {value:.2f}"
        return f"{target}: {value:.4g}"

    def require_use(self, model: ModelInfo, division: Division, stop_above: float | None) -> None:
        """Refuse boundaries that it has not been fitted on, and a threshold that it can't pass."""
        header = self.header
        header.model.require_same(model, "The forecast", "the response")
        fitted = header.division
        if fitted.unit != division.unit or fitted.section not in (division.section, "all"):
            raise PscError(
                f"The forecast was made with --unit {fitted.unit} --section {fitted.section}, so "
                f"it says nothing at the boundaries of --unit {division.unit} "
                f"--section {division.section}."
            )
        if stop_above is None:
            return
        if header.is_multiclass:
            raise PscError(
                f"--stop-above needs one probability, and this forecast has {len(header.classes)} "
                "classes. Make it again with --positive CLASS."
            )
        if header.classes and not 0 <= stop_above <= 1:
            raise PscError(f"--stop-above is a probability, from 0 to 1, and not {stop_above:g}.")

    def require_threshold(self) -> None:
        """Refuse to stop on an alarm if there can be none."""
        if self.threshold is not None:
            return
        reason = "Only a forecast of two classes has one, and none of --futures does"
        if len(self.header.classes) == 2 and self.header.is_outcome is None:
            reason = "It is of an earlier release, so run `psc forecast` again"
        raise PscError(
            f"The forecast has no threshold to stop at. {reason}.\n"
            "--stop-above takes a limit of your own."
        )

    def save(self, folder: Path) -> None:
        tensors = {"weights": self.weights, "bias": self.bias}
        if self.query is not None:
            tensors["query"] = self.query
        write_checkpoint(folder / FORECAST_FILE, self.header, tensors, self.trained_on)


class Follower:
    """Follows one response as its boundaries come. It keeps two numbers of each."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._logits = np.zeros(0)
        self._relevance = np.zeros(0)

    def extend(self, streams: Floats) -> list[Value]:
        """Return the forecasts at the next boundaries, given their `[boundaries, d_model]`."""
        forecast = self._forecast
        pooling = forecast.header.pooling
        if pooling.name == "last":
            return forecast.read(streams)
        earlier = len(self._logits)
        self._logits = np.append(self._logits, streams @ forecast.weights + forecast.bias)
        if forecast.query is not None:
            relevance = streams @ forecast.query[:-1] + forecast.query[-1]
            self._relevance = np.append(self._relevance, relevance)
        pooled = pooling.apply(self._logits, np.arange(len(self._logits)), self._relevance)
        return probabilities(pooled[earlier:], 2).tolist()


def load_forecast(path: str | os.PathLike[str]) -> Forecast:
    """Open a forecast from the folder that `psc forecast` wrote, or from its safetensors file."""
    file = Path(path) if Path(path).is_file() else Path(path, FORECAST_FILE)
    checkpoint = read_checkpoint(file, ForecastHeader)
    header, tensors = checkpoint.header, checkpoint.tensors
    outputs = len(header.classes) if header.is_multiclass else 1
    expected_shapes = {"weights": (header.model.d_model, outputs), "bias": (outputs,)}
    if header.pooling.name == "attention":
        expected_shapes["query"] = (header.model.d_model + 1,)
    if {name: tensor.shape for name, tensor in tensors.items()} != expected_shapes:
        raise damaged(file, "its tensors do not fit its header")
    query = tensors.get("query")
    return Forecast(header, tensors["weights"], tensors["bias"], query, checkpoint.trained_on)
