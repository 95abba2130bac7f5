"""`psc forecast`: from a store and a target to a forecast and its tables."""

from pathlib import Path
from typing import Any

import numpy as np

from psc_core import Forecast, ModelSpec, PscError, Reader, Store, internal, kit, load_forecast
from psc_maps.features.locations import shards_and_rows
from psc_maps.features.sampling import subsample_evenly
from psc_maps.forecasts.futures.distributions import require_forecastable
from psc_maps.forecasts.futures.model_outputs import (
    ModelOutputs,
    has_new_signal,
    read_model_outputs,
)
from psc_maps.forecasts.futures.question import read_futures_question, resampled_part
from psc_maps.forecasts.question import Question, read_question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.splitting import count_folds
from psc_maps.forecasts.steering import run as steering
from psc_maps.forecasts.tables import label_column, write_forecasts, write_tuning
from psc_maps.forecasts.target import reading_rules
from psc_maps.forecasts.training_keys import training_keys
from psc_maps.readers.examples import sites_to_try
from psc_maps.readers.fitting import fit_readers, require_valid
from psc_maps.readers.folds import LinearProbe
from psc_maps.readers.problem import withheld_questions

_SPREAD_EXAMPLES = 4096


def write_forecast(settings: FitForecast) -> Forecast:
    """Fit the forecast and run its steering test, as far as an earlier run has not."""
    provenance = _provenance(settings)
    folder = Path(settings.output)
    require_own_folder(settings)
    steering.check(settings)
    with internal.lock(folder / internal.FORECAST_FILE):
        internal.clear_damaged_tensors(folder / internal.FORECAST_FILE)
        if not _is_fitted(settings, provenance):
            _fit(settings, provenance)
    forecast = load_forecast(folder)
    steering.steer(settings, forecast)
    internal.record_commands(folder, [internal.command_line("forecast", settings)])
    internal.clear_locks(folder)
    return forecast


def forecast_status(settings: FitForecast) -> str:
    """Return what is left to do for this forecast, or nothing if it is current."""
    if not _is_fitted(settings, _provenance(settings)):
        return "its fit is not finished"
    return steering.status(settings, load_forecast(settings.output))


def require_own_folder(settings: FitForecast) -> None:
    """Refuse a folder that holds something else, such as a study's database and report."""
    folder = Path(settings.output)
    has_checkpoint = (folder / internal.FORECAST_FILE).exists()
    first_tables = (settings.forced_file, settings.forecasts_file)
    is_forecast = has_checkpoint or any(map(internal.earlier_provenance, first_tables))
    has_files = any(folder.glob("[!.]*"))
    if folder.is_file() or (has_files and not is_forecast):
        raise PscError(f"{folder} exists and is not a forecast. Choose another folder.")


def _provenance(settings: FitForecast) -> kit.Provenance:
    store = Store(settings.store)
    if store.is_of_probe:
        raise PscError(f"{store.path} is a probe's store. Use one that `psc capture` wrote.")
    resolved: dict[str, Any] = _futures_settings(settings, store) if settings.futures else {}
    resolved |= {
        "store": store.origin,
        "examples": store.id,
        "folds": count_folds(settings, store),
        "opponents": internal.describe_opponents(store, settings.peer, settings.hide),
        "labels": None,
        "layers": None,
    }
    if settings.labels:
        labels = Path(settings.labels)
        # False stands for a file that is named, and has yet to be made.
        resolved["labels"] = kit.file_digest(labels) if labels.is_file() else False
    if settings.layers:
        resolved["layers"] = kit.parse_layers(settings.layers, store.model.layers)
    resolved["readers"] = {
        recipe.name: recipe.settings | recipe.files | dict(recipe.build().provenance or {})
        for recipe in settings.recipes(internal.language_of_store(store))
    }
    if not settings.futures:
        resolved |= reading_rules(settings, store)
    return kit.Provenance.of(settings, resolved, format="forecast")


def _futures_settings(settings: FitForecast, store: Store) -> dict[str, Any]:
    """Return the settings that only a forecast of futures records, and check its rollouts."""
    futures = settings.futures_folder
    require_forecastable(futures, store, settings.target)
    return {
        "target": futures.outcome,
        "outcome": futures.outcome,
        "futures": futures.digest,
        "cue": settings.cue,
        "no_weights": settings.no_weights,
    }


def _is_fitted(settings: FitForecast, provenance: kit.Provenance) -> bool:
    """Return whether the forecast and its tables are whole. If one is lost, all are made again."""
    folder = Path(settings.output)
    if not (folder / internal.FORECAST_FILE).exists():
        return False
    header = load_forecast(folder).header
    header.require_same(provenance, folder)
    predates_thresholds = header.is_outcome is None
    if predates_thresholds and len(header.classes) == 2 and not settings.futures:
        return False
    tables = [settings.forecasts_file, settings.tuning_file]
    try:
        earlier = internal.earlier_provenance(settings.forecasts_file)
        if earlier and "forced" in earlier.methods:
            tables.append(settings.forced_file)
        is_whole = all(len(internal.read_parquet(table)) > 0 for table in tables)
    except PscError:
        return False
    return is_whole and not _has_new_opponent(settings)


def _has_new_opponent(settings: FitForecast) -> bool:
    """Return whether the fit had to do without an opponent that can be had now."""
    earlier = internal.earlier_provenance(settings.forecasts_file)
    assert earlier is not None
    store = Store(settings.store)
    if settings.futures:
        store = resampled_part(store, settings.futures_folder)
        if has_new_signal(settings, store, earlier):
            return True
    return internal.has_new_opponent(store, settings.peer, settings.hide, earlier)


def _fit(settings: FitForecast, provenance: kit.Provenance) -> None:
    # All that can be refused comes before the opponents, whose capture takes long.
    question = read_futures_question(settings) if settings.futures else read_question(settings)
    store = question.store
    sites_to_try(store, settings.layers)
    readers = _build_readers(settings, question)
    require_valid(readers)
    form = f"{len(question.classes)} classes" if question.classes else "a number"
    kit.note(f"Forecasting {question.target}, as {form}, at {len(question.indices):,} boundaries.")
    kit.note(" ".join([f"The groups are {question.splitting.describe()}.", *question.remarks]))

    # The studied model runs first, since a study has it loaded, and the opponents unload it.
    outputs = read_model_outputs(settings, question) if settings.futures else ModelOutputs()
    spec = ModelSpec.of(settings.model)
    opponents = internal.open_opponents(store, settings.peer, settings.hide, spec)
    question = question.shared_with(opponents)
    problem = question.problem(settings)
    signals = outputs.signals(question)
    fits = fit_readers(
        store,
        opponents,
        problem,
        readers,
        signals=signals,
        layers=settings.layers,
        device=spec.device,
    )

    assert fits.probe is not None
    forecast = _as_forecast(fits.probe, question, problem.indices[problem.learnable], provenance)
    if question.spans:
        _note_missed_rate(forecast.header, settings.false_alarms, question.spans.monitored)

    recorded = provenance.settings | _facts_for_report(question, opponents, outputs)
    recorded["monitor"] = _describe_monitor(forecast.header)
    methods = {name: reader.method for name, reader in fits.readers.items()}
    forecasts_header = kit.Provenance(format="forecasts", settings=recorded, methods=methods)
    write_forecasts(settings.forecasts_file, question, fits.readers, forecasts_header)
    tuning_header = kit.Provenance(format="tuning", settings=recorded)
    write_tuning(settings.tuning_file, question.target, fits.trials, tuning_header)
    # The checkpoint comes last, since it marks the fit as finished.
    forecast.save(Path(settings.output))


def _note_missed_rate(header: internal.ForecastHeader, asked: float, span: str) -> None:
    if header.alarm is None:
        kit.note(f"Every {span} has a positive boundary, so no threshold can be set for alarms.")
    elif header.alarm.false_alarms > asked:
        kit.note(
            f"The threshold is the highest score of {header.alarm.negatives:,} negative {span}s. "
            f"So few can promise {100 * header.alarm.false_alarms:.3g}% of false alarms, and not "
            f"{100 * asked:.3g}%."
        )


def _describe_monitor(header: internal.ForecastHeader) -> dict[str, Any] | None:
    if header.alarm is None:
        return None
    return {"pooling": header.pooling.name, **header.alarm.model_dump()}


def _build_readers(settings: FitForecast, question: Question) -> dict[str, Reader]:
    """Build the readers for the store's language, and remark on an encoder chosen for that."""
    readers = {}
    for recipe in settings.recipes(internal.language_of_store(question.store)):
        readers[recipe.name] = recipe.build()
        if recipe.options.get("encoder") == internal.MULTILINGUAL_ENCODER:
            remark = f"The reader {recipe.name} uses {internal.MULTILINGUAL_ENCODER}."
            kit.note(remark)
            question.remarks.append(remark)
    return readers


def _facts_for_report(
    question: Question, opponents: internal.Opponents, outputs: ModelOutputs
) -> dict[str, Any]:
    store = question.store
    facts = {
        "model": {"name": store.model.name, "revision": store.model.revision},
        "unit": store.division.unit,
        "classes": question.classes,
        "built_in": question.is_outcome,
        "graded": question.is_graded,
        "monitored": question.spans.monitored if question.spans else None,
        "event": question.event,
        "groups": question.splitting.group_counts(),
        "whole_response": question.is_of_whole_response,
        "follows_reasoning": question.follows_reasoning,
        "horizon": question.horizon,
        "like_positions": question.needs_like_positions,
        "within": label_column(question.within, question) if question.within else None,
        "withheld": withheld_questions(opponents) | question.withheld,
        "missing_opponents": sorted([*opponents.missing, *outputs.missing]),
        "remarks": [*question.remarks, *outputs.remarks],
    }
    if question.distributions:
        members = question.distributions.classes.members
        facts["class_outcomes"] = members
        facts["open_answers"] = members is None
        facts["forceable"] = outputs.is_forceable
        facts["forced_is_graded"] = outputs.is_graded
    return facts


def _as_forecast(
    probe: LinearProbe, question: Question, trained_on: np.ndarray, provenance: kit.Provenance
) -> Forecast:
    """Return the reader `activations` as a forecast that can be saved and watched live."""
    store = question.store
    site = probe.site
    sample = subsample_evenly(trained_on, _SPREAD_EXAMPLES)
    streams = store.read(*shards_and_rows(store, sample), [site])[:, 0]
    header = internal.ForecastHeader(
        settings=provenance.settings,
        model=store.model,
        sites=[site],
        unit=store.division.unit,
        division=store.division,
        target=question.target,
        horizon=question.horizon,
        classes=question.classes,
        spread=float(np.sqrt(streams.var(0, dtype=float).sum())),
        is_outcome=question.is_outcome,
        pooling=probe.pooling,
        monitored=question.spans.monitored if question.spans and probe.alarm else None,
        alarm=probe.alarm,
    )
    keys = training_keys(store, trained_on)
    return Forecast(header, probe.weights, probe.bias, probe.query, keys)
