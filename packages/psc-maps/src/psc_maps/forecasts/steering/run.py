"""Whether the model uses a forecast's direction: push the stream along it, and see what changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from psc_core import (
    Example,
    Forecast,
    PscError,
    Request,
    Sampling,
    Store,
    Subject,
    Transplant,
    internal,
    kit,
)
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.steering.roles import describe_pushes, random_pushes
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.outcomes.named import NamedOutcome, find_outcome
from psc_maps.outcomes.rollout_future import RolloutFutures

_EXAMPLES_PER_PART = 32
_SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "outcome": pa.string(),
        "example": pa.string(),
        "group": pa.string(),
        "direction": pa.string(),
        "text": pa.string(),
        "forecast": pa.float64(),
        "value": pa.float64(),
        "finished": pa.bool_(),
    }
)


def check(settings: FitForecast) -> None:
    """Refuse a steering test that has nothing to measure, before the forecast is fitted."""
    steering = _requested(settings)
    if steering:
        _outcome(settings, steering)


def status(settings: FitForecast, forecast: Forecast) -> str:
    """Return what is left to do of the steering test, or nothing."""
    steering = _requested(settings)
    if not steering:
        _refuse_table_of_other_forecast(settings, forecast)
    elif not _output(settings, steering, forecast).whole:
        return "its steering is not finished"
    return ""


def steer(settings: FitForecast, forecast: Forecast) -> None:
    """Run or finish the steering test. If none is asked for, an earlier one stays as it is."""
    steering = _requested(settings)
    if not steering:
        _refuse_table_of_other_forecast(settings, forecast)
        return
    output = _output(settings, steering, forecast)
    if not output.whole:
        boundaries = _choose_boundaries(settings, steering.examples)
        work = _SteeringTest(settings, steering, forecast)
        internal.run_parts(
            "steering", work, iter(boundaries), len(boundaries), output, internal.ALONE
        )


def _requested(settings: FitForecast) -> Steering | None:
    if settings.steering and settings.steering.examples:
        return settings.steering
    return None


def _outcome(settings: FitForecast, steering: Steering) -> tuple[str, NamedOutcome]:
    """Return the built-in target that is measured after each push, and its name."""
    name = steering.outcome
    if not name:
        name = settings.target_name if find_outcome(settings.target_name) else "remaining"
    outcome = NamedOutcome(name)
    if name == "kind" and not (settings.target_name == "kind" and settings.positive):
        raise PscError("To steer the kind of a unit, forecast one: --target kind --positive CLASS.")
    return name, outcome


def _refuse_table_of_other_forecast(settings: FitForecast, forecast: Forecast) -> None:
    earlier = internal.earlier_provenance(settings.steering_file)
    if earlier and earlier.settings["forecast"] != kit.digest(forecast.header.settings):
        raise PscError(f"{settings.steering_file} is of another forecast. Delete it.")


def _output(settings: FitForecast, steering: Steering, forecast: Forecast) -> internal.TableOutput:
    if forecast.header.is_multiclass:
        raise PscError("Several classes have no one direction to --steer. Add --positive CLASS.")
    store = Store(settings.store)
    outcome_name, _ = _outcome(settings, steering)
    recorded = vars(steering) | {
        "outcome": outcome_name,
        "horizon": steering.max_new_tokens,
        "seed": settings.seed,
        "store": store.origin,
        "forecast": kit.digest(forecast.header.settings),
        "site": forecast.header.site,
        "dtype": Subject.of(store, settings.model).model.info.dtype,
    }
    methods = describe_pushes(steering.random_directions)
    provenance = kit.Provenance(format="steering", settings=recorded, methods=methods)
    return internal.TableOutput(settings.steering_file, _SCHEMA, provenance, _EXAMPLES_PER_PART)


def _choose_boundaries(settings: FitForecast, count: int) -> list[Example]:
    """Draw scored examples by a hash, with one of each group before a second of any."""
    table = internal.read_parquet(settings.forecasts_file, ["example", "group"]).to_pydict()
    group_of = dict(zip(table["example"], table["group"], strict=True))
    drawn_from_group = Counter[str]()
    rank_in_group = {}
    for example_id in sorted(group_of, key=lambda name: kit.digest(settings.seed, name)):
        rank_in_group[example_id] = drawn_from_group[group_of[example_id]]
        drawn_from_group[group_of[example_id]] += 1
    chosen = set(sorted(rank_in_group, key=lambda name: rank_in_group[name])[:count])

    boundaries = []
    store = Store(settings.store).with_cut_units()
    for examples in LabelledStore(store, settings.labels).documents():
        boundaries += [example for example in examples if example.id in chosen]
    return boundaries


@dataclass(frozen=True)
class _Push:
    """One boundary, with its stream after a push in one direction."""

    boundary: Example
    direction: str
    stream: kit.Floats


@dataclass(frozen=True)
class _SteeringTest:
    """Turns some boundaries into rows of the table, one for each direction."""

    settings: FitForecast
    steering: Steering
    forecast: Forecast

    def __call__(self, boundaries: Sequence[Example]) -> list[internal.Row]:
        store = Store(self.settings.store)
        model = Subject.of(store, self.settings.model).model
        outcome_name, outcome = _outcome(self.settings, self.steering)
        positive = self.settings.positive if outcome_name == self.settings.target_name else None
        pushes = list(self._pushes(store, boundaries))
        sampling = Sampling(
            max_new_tokens=self.steering.max_new_tokens,
            temperature=self.steering.temperature,
            one_paragraph=outcome_name == "kind",
        )
        generations = model.generate([self._request(push) for push in pushes], sampling)

        futures = RolloutFutures(model, store.division, sampling.one_paragraph)
        rows = []
        for push, generation in zip(pushes, generations, strict=True):
            future = futures.of(push.boundary, generation, horizon=sampling.max_new_tokens)
            value = outcome.read(future)
            if value is None and outcome.label:
                # An answer that cannot be graded in time is wrong, so that no push is dropped.
                value = False if outcome.applies_to(future.labels) else None
            rows.append(
                {
                    "target": self.settings.target_name,
                    "outcome": outcome_name,
                    "example": push.boundary.id,
                    "group": push.boundary.group,
                    "direction": push.direction,
                    "text": generation.text,
                    "forecast": self.forecast.read(push.stream)[0],
                    "value": _as_number(value, positive),
                    "finished": generation.finished,
                }
            )
        return rows

    def _pushes(self, store: Store, boundaries: Sequence[Example]) -> Iterator[_Push]:
        examples = list(boundaries)
        streams = store.activations_of(examples, self.forecast.header.sites)
        offsets = self._offsets()
        for boundary, stream in zip(boundaries, streams, strict=True):
            for direction, offset in offsets.items():
                yield _Push(boundary, direction, (stream + offset).astype(np.float32))

    def _offsets(self) -> dict[str, np.ndarray]:
        """Return what each direction adds to the stream. `up` raises the forecast."""
        weights = self.forecast.weights[:, 0]
        length = self.steering.strength * self.forecast.header.spread
        up = _scaled_to(length, weights)
        offsets = {"none": np.zeros_like(weights), "up": up, "down": -up}
        generator = np.random.default_rng(self.settings.seed)
        for random_up, random_down in random_pushes(self.steering.random_directions):
            offset = _scaled_to(length, generator.standard_normal(len(weights)))
            offsets[random_up] = offset
            offsets[random_down] = -offset
        return offsets

    def _request(self, push: _Push) -> Request:
        example = push.boundary
        # Every direction gets the same random numbers, so that the comparison is paired.
        seed = kit.derive_seed(self.settings.seed, example.id)
        transplant = Transplant(push.stream, sites=self.forecast.header.sites)
        return Request(example.seen_tokens, seed, [transplant])


def _scaled_to(length: float, direction: np.ndarray) -> np.ndarray:
    return length * direction / (np.linalg.norm(direction) or 1)


def _as_number(value: Any, positive: str | None) -> float | None:
    if value is None:
        return None
    if positive is None:
        return float(value)
    return float(internal.label_key(value) == internal.label_key(positive))
