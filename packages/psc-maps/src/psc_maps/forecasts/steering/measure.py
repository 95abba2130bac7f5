"""What a steering test reads from each rollout, and how those rollouts are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from psc_core import Example, Forecast, Future, PscError, Store, internal
from psc_maps.forecasts.futures.classes import OWN_ANSWER
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.forecasts.target import steered_outcome
from psc_maps.outcomes.actual import actual_outcomes
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.stored_future import stored_futures
from psc_maps.rollouts.sampling import CorpusSampling

_USUAL_HORIZON = 256


@dataclass(frozen=True)
class Measure:
    """Turns a rollout into a number, whose mean over rollouts is what the push should move."""

    outcome: NamedOutcome
    is_target: bool
    """Whether the outcome is the one that is forecast."""
    of_futures: bool
    """Whether it is read as `psc resample` reads it, where a cut-off rollout is unfinished."""
    wanted: str | None
    """The class whose probability is measured, which may be `OWN_ANSWER`. None for a number."""

    @classmethod
    def of(
        cls, settings: FitForecast, steering: Steering, forecast: Forecast, source: LabelledStore
    ) -> Self:
        outcome = steered_outcome(settings, steering, source.schema.names)
        header = forecast.header
        if outcome.name == header.target:
            wanted = header.classes[1] if header.classes else None
            of_futures = settings.futures is not None
            return cls(outcome, is_target=True, of_futures=of_futures, wanted=wanted)
        value = _first_value(outcome, source)
        if isinstance(value, str):
            return cls(outcome, is_target=False, of_futures=True, wanted=OWN_ANSWER)
        wanted = "true" if isinstance(value, bool) else None
        return cls(outcome, is_target=False, of_futures=False, wanted=wanted)

    @property
    def has_horizon(self) -> bool:
        """Whether the outcome is asked within the token limit, so that no rollout is cut off."""
        return not self.of_futures and self.outcome.scope != "response"

    def classes_at(self, examples: Sequence[Example]) -> list[str | None]:
        """Return the class that is counted at each boundary of one document."""
        if self.wanted == OWN_ANSWER:
            return [actual.outcome for actual in actual_outcomes(self.outcome, examples)]
        return [self.wanted] * len(examples)

    def value(self, future: Future, wanted: str | None) -> float | None:
        """Return a rollout's number, or 1 if it is of the `wanted` class and else 0."""
        if wanted is None:
            return _as_number(self.outcome.read_as_target(future))
        if self.of_futures:
            spelling = self.outcome.spell(future)
            return float(self.outcome.merge([wanted, spelling])[spelling] == wanted)
        value = self.outcome.read_as_target(future)
        if isinstance(value, str):
            value = self.outcome.merge([wanted, value])[value]
        # A value that cannot be told is not the wanted one, so that no rollout is dropped.
        return float(internal.label_key(value) == internal.label_key(wanted))


def _first_value(outcome: NamedOutcome, source: LabelledStore) -> str | bool | float:
    """Return a value that the outcome has in the store, which shows whether it has classes."""
    for examples in source.documents():
        for future in stored_futures(examples, _USUAL_HORIZON):
            value = outcome.read(future)
            if value is not None:
                return value
    raise PscError(f"The outcome {outcome.name!r} has no value in the store. Steer another.")


def _as_number(value: str | bool | float | None) -> float | None:
    """Return a value as a number. With `--as number`, it may be a string such as an answer."""
    try:
        return None if value is None else float(value)
    except ValueError:
        return None


def sampling_of_rollouts(
    settings: FitForecast, steering: Steering, forecast: Forecast, measure: Measure
) -> CorpusSampling:
    """Return the sampling of the forecast's futures, or else of the corpus, under the flags."""
    store = Store(settings.store)
    limit = steering.max_new_tokens
    if limit is None and measure.has_horizon:
        limit = _USUAL_HORIZON
        if measure.is_target and forecast.header.horizon:
            limit = forecast.header.horizon
    recorded = settings.futures_folder.provenance.settings if settings.futures else {}
    if recorded.get("sampling"):
        limit = limit or recorded["max_new_tokens"]
        budget = None if limit else recorded["budget"]
        assumed = tuple(recorded["assumed"])
        sampling = CorpusSampling(
            recorded["sampling"], budget, limit, store.manifest.context, assumed
        )
    else:
        is_unknown = store.manifest.sampling is None and steering.temperature is not None
        given = {"temperature": steering.temperature} if is_unknown else {}
        sampling = CorpusSampling.of(store, given, limit)
    if steering.temperature is None:
        return sampling
    distribution = sampling.distribution | {"temperature": steering.temperature}
    return replace(sampling, distribution=distribution)
