"""Runs or resumes a forecast's steering test, and writes its table."""

from collections import Counter
from functools import partial

from psc_core import Forecast, PscError, Store, Subject, internal, kit
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.settings import ALARM_SETTINGS, FitForecast
from psc_maps.forecasts.steering.measure import Measure, sampling_of_rollouts
from psc_maps.forecasts.steering.pushes import SCHEMA, SteeredBoundary, SteeringTest
from psc_maps.forecasts.steering.roles import describe_pushes
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.forecasts.target import check_steering, steered_outcome
from psc_maps.rollouts.responses import Response

_EXAMPLES_PER_PART = 8


def check(settings: FitForecast) -> None:
    """Refuse a steering test that has nothing to measure, before the forecast is fitted."""
    steering = _requested(settings)
    if not steering:
        return
    source = _source(settings)
    # These are generators, so only the label that the outcome needs is read.
    rows_by_label = {
        name: (examples[0].labels for examples in source.documents())
        for name in source.schema.names
    }
    check_steering(settings, rows_by_label)
    outcome = steered_outcome(settings, steering, rows_by_label)
    outcome.require_calls(source.store.manifest.call_format, source.store.path)


def status(settings: FitForecast, forecast: Forecast) -> str:
    """Return what is left to do of the steering test, or nothing."""
    steering = _requested(settings)
    if not steering:
        _refuse_table_of_other_forecast(settings, forecast)
    elif not _output(_test(settings, steering, forecast)).whole:
        return "its steering is not finished"
    return ""


def steer(settings: FitForecast, forecast: Forecast) -> None:
    """Run or finish the steering test. If none is asked for, an earlier one stays as it is."""
    steering = _requested(settings)
    if not steering:
        _refuse_table_of_other_forecast(settings, forecast)
        return
    test = _test(settings, steering, forecast)
    output = _output(test)
    if output.whole:
        return
    boundaries = _boundaries(test)
    per_boundary = len(test.offsets()) * test.samples
    most_tokens = per_boundary * sum(boundary.limit for boundary in boundaries)
    cost = f"{per_boundary * len(boundaries):,} rollouts, of at most {most_tokens:,} tokens in all"
    kit.note(" ".join([f"Steering takes {cost}.", *test.sampling.assumed]))
    internal.run_parts("steering", test, iter(boundaries), len(boundaries), output, internal.ALONE)


def _requested(settings: FitForecast) -> Steering | None:
    if settings.steering and settings.steering.examples:
        return settings.steering
    return None


def _source(settings: FitForecast) -> LabelledStore:
    return LabelledStore(Store(settings.store).with_cut_units(), settings.labels)


def _digest_of(forecast: Forecast) -> str:
    """Return a hash of the settings that decide a forecast's direction."""
    settings = forecast.header.settings
    return kit.digest({key: settings[key] for key in settings if key not in ALARM_SETTINGS})


def _refuse_table_of_other_forecast(settings: FitForecast, forecast: Forecast) -> None:
    earlier = internal.earlier_provenance(settings.steering_file)
    if earlier and earlier.settings["forecast"] != _digest_of(forecast):
        raise PscError(f"{settings.steering_file} is of another forecast. Delete it.")


def _test(settings: FitForecast, steering: Steering, forecast: Forecast) -> SteeringTest:
    if forecast.header.is_multiclass:
        raise PscError("Several classes have no one direction to --steer. Add --positive CLASS.")
    measure = Measure.of(settings, steering, forecast, _source(settings))
    sampling = sampling_of_rollouts(settings, steering, forecast, measure)
    return SteeringTest(settings, steering, forecast, measure, sampling)


def _output(test: SteeringTest) -> internal.TableOutput:
    settings, header = test.settings, test.forecast.header
    store = Store(settings.store)
    recorded = vars(test.steering) | {
        "outcome": test.measure.outcome.name,
        "class": test.measure.wanted,
        "samples": test.samples,
        "temperature": test.sampling.distribution["temperature"],
        "sampling": test.sampling.distribution,
        "max_new_tokens": test.sampling.limit,
        "budget": test.sampling.budget,
        "horizon": test.horizon,
        "assumed": test.sampling.assumed,
        "seed": settings.seed,
        "store": store.origin,
        "forecast": _digest_of(test.forecast),
        "site": header.site,
        "dtype": Subject.of(store, settings.model).model.info.dtype,
    }
    methods = describe_pushes(test.steering.random_directions)
    provenance = kit.Provenance(format="steering", settings=recorded, methods=methods)
    return internal.TableOutput(settings.steering_file, SCHEMA, provenance, _EXAMPLES_PER_PART)


def _boundaries(test: SteeringTest) -> list[SteeredBoundary]:
    """Return the boundaries to steer at, in the store's order."""
    source = _source(test.settings)
    usable = {
        example.id
        for examples in source.documents()
        if test.measure.outcome.applies_to(examples[0].labels)
        for example in examples
    }
    chosen = set(_scored_in_order(test.settings, usable)[: test.steering.examples])
    if not chosen:
        raise PscError(f"No scored boundary has the label that {test.measure.outcome.name} needs.")
    boundaries = []
    for examples in source.documents():
        indices = [index for index, example in enumerate(examples) if example.id in chosen]
        if not indices:
            continue
        response = Response.of(examples)
        classes = test.measure.classes_at(examples)
        for index in indices:
            limit = test.sampling.limit_at(response, index)
            boundaries.append(SteeredBoundary(examples[index], classes[index], limit))
    return boundaries


def _scored_in_order(settings: FitForecast, usable: set[str]) -> list[str]:
    """Order the scored examples by a hash, with one of each group before a second of any."""
    table = internal.read_parquet(settings.forecasts_file, ["example", "group"]).to_pydict()
    group_of = dict(zip(table["example"], table["group"], strict=True))
    drawn_from_group = Counter[str]()
    rank_in_group = {}
    for example_id in sorted(group_of.keys() & usable, key=partial(kit.digest, settings.seed)):
        rank_in_group[example_id] = drawn_from_group[group_of[example_id]]
        drawn_from_group[group_of[example_id]] += 1
    return sorted(rank_in_group, key=lambda name: rank_in_group[name])
