"""Pushes the stream at some boundaries, and draws the rollouts that follow each push."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from psc_core import Example, Forecast, Sampling, Store, Subject, Transplant, internal, kit
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.steering.measure import Measure
from psc_maps.forecasts.steering.roles import random_pushes
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.rollouts.drawing import Draw, draw_rollouts, rollout_seed
from psc_maps.rollouts.sampling import CorpusSampling

SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "outcome": pa.string(),
        "example": pa.string(),
        "group": pa.string(),
        "direction": pa.string(),
        "sample": pa.int32(),
        "text": pa.string(),
        "forecast": pa.float64(),
        "value": pa.float64(),
        "finished": pa.bool_(),
    }
)


@dataclass(frozen=True)
class SteeredBoundary:
    """An example to steer at."""

    example: Example
    wanted: str | None
    """The class that is counted there, unless the outcome is a number."""
    limit: int
    """The most tokens of a rollout from there."""


@dataclass(frozen=True)
class _Push:
    """One boundary, with its stream after a push in one direction."""

    boundary: SteeredBoundary
    direction: str
    stream: kit.Floats


@dataclass(frozen=True)
class SteeringTest:
    """Turns some boundaries into rows of steering.parquet, one for each direction and rollout."""

    settings: FitForecast
    steering: Steering
    forecast: Forecast
    measure: Measure
    sampling: CorpusSampling

    @property
    def samples(self) -> int:
        """How many rollouts follow each push. At temperature 0 they would all be the same."""
        return self.steering.samples if self.sampling.distribution["temperature"] else 1

    @property
    def horizon(self) -> int | None:
        return self.sampling.limit if self.measure.has_horizon else None

    def __call__(self, boundaries: Sequence[SteeredBoundary]) -> list[internal.Row]:
        store = Store(self.settings.store)
        model = Subject.of(store, self.settings.model).model
        pushes = list(product(self._pushes(store, boundaries), range(self.samples)))
        one_unit = self.measure.outcome.scope == "unit"
        sampling = Sampling(
            max_new_tokens=max(boundary.limit for boundary in boundaries),
            one_paragraph=one_unit,
            **self.sampling.distribution,
        )
        draws = [self._draw(push, sample) for push, sample in pushes]
        rollouts = draw_rollouts(model, store.division, draws, sampling, self.horizon)
        return [
            {
                "target": self.forecast.header.target,
                "outcome": self.measure.outcome.name,
                "example": push.boundary.example.id,
                "group": push.boundary.example.group,
                "direction": push.direction,
                "sample": sample,
                "text": rollout.future.unit if one_unit else rollout.text,
                "forecast": self.forecast.read(push.stream)[0],
                "value": self.measure.value(rollout.future, push.boundary.wanted),
                "finished": rollout.finished,
            }
            for (push, sample), rollout in zip(pushes, rollouts, strict=True)
        ]

    def offsets(self) -> dict[str, np.ndarray]:
        """Return what each direction adds to the stream. `up` raises the forecast."""
        strength = self.steering.strength
        up = self.forecast.push(strength)
        offsets = {"none": np.zeros_like(up), "up": up, "down": -up}
        generator = np.random.default_rng(self.settings.seed)
        for random_up, random_down in random_pushes(self.steering.random_directions):
            offset = self.forecast.push(strength, generator.standard_normal(len(up)))
            offsets[random_up] = offset
            offsets[random_down] = -offset
        return offsets

    def _pushes(self, store: Store, boundaries: Sequence[SteeredBoundary]) -> list[_Push]:
        examples = [boundary.example for boundary in boundaries]
        streams = store.activations_of(examples, self.forecast.header.sites)
        offsets = self.offsets()
        return [
            _Push(boundary, direction, (stream + offset).astype(np.float32))
            for boundary, stream in zip(boundaries, streams, strict=True)
            for direction, offset in offsets.items()
        ]

    def _draw(self, push: _Push, sample: int) -> Draw:
        example = push.boundary.example
        # Every direction gets the same random numbers, so that the comparison is paired. They are
        # not those of the plain rollouts, which a forecast of futures has learnt from.
        seed = rollout_seed(self.settings.seed, example.id, "steered", sample)
        transplant = Transplant(push.stream, sites=self.forecast.header.sites)
        return Draw(example, seed, push.boundary.limit, transplants=[transplant])
