"""`psc forecast`: from a store and a target to a forecast and its tables."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from psc_core import Forecast, ModelSpec, PscError, Store, kit, load_forecast
from psc_maps.autoencoders import remembered
from psc_maps.forecasts import steering
from psc_maps.forecasts.examples import StoreExamples
from psc_maps.forecasts.question import Question
from psc_maps.forecasts.roles import describe_readers
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.target import reading_rules
from psc_maps.forecasts.tuning import Fit, Tuner

_READS = ("activations", "context")
_OF_EXAMPLE = ("example", "document", "group", "paragraph", "section", "prompt", "reference")
_TAKEN = {*kit.FORECASTS_SCHEMA.names, *kit.PLACE_IN_TEXT.names, "run"}
"""The names that a label cannot have in the table of forecasts."""


def write_forecast(stage: FitForecast) -> Forecast:
    wanted, folder = _plan(stage), Path(stage.output)
    require_own_folder(stage)
    steering.check(stage)
    with kit.lock(folder / kit.FORECAST_FILE):
        kit.clear_damaged_tensors(folder / kit.FORECAST_FILE)
        if not _is_fitted(stage, wanted):
            _fit(stage, wanted)
    forecast = load_forecast(folder)
    steering.steer(stage, forecast)
    kit.record_commands(folder, [kit.command_line("forecast", stage)])
    kit.clear_locks(folder)
    return forecast


def forecast_status(stage: FitForecast) -> str:
    if not _is_fitted(stage, _plan(stage)):
        return "its fit is not finished"
    return steering.status(stage, load_forecast(stage.output))


def require_own_folder(stage: FitForecast) -> None:
    """Its results.duckdb and report.html must not take the place of a study's."""
    folder = Path(stage.output)
    ours = (folder / kit.FORECAST_FILE).exists() or kit.earlier_provenance(stage.tables()[0])
    if folder.is_file() or (not ours and any(folder.glob("[!.]*"))):
        raise PscError(f"{folder} exists and is not a forecast. Choose another folder.")


def _plan(stage: FitForecast) -> kit.Provenance:
    store = Store(stage.store)
    resolved = {
        "store": store.origin,
        "examples": store.id,
        "labels": stage.labels
        and Path(stage.labels).is_file()
        and kit.file_digest(Path(stage.labels)),
        "against": stage.against and Store(stage.against).id,
        "layers": stage.layers and kit.parse_layers(stage.layers, store.model.layers),
        "readers": {
            one.name: one.settings | one.files | dict(one.build().provenance or {})
            for one in stage.recipes(kit.language_of_store(store))
        },
    }
    return kit.Provenance.of(stage, resolved | reading_rules(stage, store), format="forecast")


def _is_fitted(stage: FitForecast, wanted: kit.Provenance) -> bool:
    """The forecast is written after its tables. If one of those is lost, all are made again."""
    if not Path(stage.output, kit.FORECAST_FILE).exists():
        return False
    load_forecast(stage.output).header.require_same(wanted, Path(stage.output))
    with suppress(PscError):
        return all(len(kit.read_parquet(table)) for table in stage.tables()[:2])
    return False


def _fit(stage: FitForecast, wanted: kit.Provenance) -> None:
    question = Question(stage)
    store, splits, classes = question.store, question.splits, question.classes
    groups = ", ".join(f"{count:,} {split}" for split, count in question.counts().items())
    form = f"{len(classes)} classes" if classes else "a number"
    kit.note(f"Forecasting {stage.target}, as {form}, at {len(splits):,} boundaries.")
    kit.note(" ".join([f"The groups are {groups}.", *question.remarks]))
    known = [question.truths[splits == split] for split in ("train", "validation")]
    tuner = Tuner(splits, known[0], known[1], len(classes))
    fits, reads = _fit_readers(stage, question, tuner)

    facts = {
        "model": {"name": store.model.name, "revision": store.model.revision},
        "unit": store.division.unit,
        "classes": classes,
        "built_in": question.built_in is not None,
        "event": question.event,
        "groups": question.counts(),
        "remarks": question.remarks,
    }
    header = wanted.model_copy(update={"settings": wanted.settings | facts})
    _write_forecasts(stage, question, tuner, fits, reads, header)
    _write_tuning(stage, tuner, fits, header)

    site, solution = fits["activations"].variant, tuner.calibrated(fits["activations"])
    some = store.rows(["shard", "row"]).take(remembered(question.kept[splits == "train"], 4096))
    streams = store.read(some["shard"], some["row"], [site])[:, 0]
    fitted = kit.ForecastHeader(
        settings=wanted.settings,
        model=store.model,
        division=store.division,
        target=stage.target,
        classes=classes,
        site=site,
        spread=float(np.sqrt(streams.var(0, dtype=float).sum())),
    )
    Forecast(fitted, solution.weights, solution.bias).save(Path(stage.output))


def _fit_readers(
    stage: FitForecast, question: Question, tuner: Tuner
) -> tuple[dict[str, Fit], dict[str, str]]:
    """Each reader's best fit, and what it has read."""
    recipes = stage.recipes(kit.language_of_store(question.store))
    readers = {recipe.name: recipe.build() for recipe in recipes}
    for recipe in recipes:
        if recipe.options.get("encoder") == kit.MULTILINGUAL_ENCODER:
            remark = f"The reader {recipe.name} uses {kit.MULTILINGUAL_ENCODER}."
            kit.note(remark)
            question.remarks.append(remark)
    for name, reader in readers.items():
        if name in ("both", "against") or not reader.reads or set(reader.reads) - set(_READS):
            raise PscError(
                f"The reader {name!r} must read activations, context or both, and cannot be "
                "called both or against."
            )
    reads = {name: "+".join(sorted(reader.reads)) for name, reader in readers.items()}
    controls = [name for name in readers if reads[name] == "context"]
    sources = dict.fromkeys(readers, (question.store, question.kept, stage.layers))
    if question.against:
        readers["against"], reads["against"] = readers["activations"], "other activations"
        sources["against"] = question.against, question.twins, None
    fits, device = {}, ModelSpec.of(stage.model).device
    for name, reader in readers.items():
        store, kept, layers = sources[name]
        examples = StoreExamples(
            store, kept, question.splits == "train", reader.reads, layers, device
        )
        total = len(examples.sites) if "activations" in reader.reads else 1
        with kit.progress(f"fitting {name}", total) as bar:
            fits[name] = tuner.fit(name, reader.features(examples), partial(bar.advance, 1))
    best = min(controls, key=lambda name: fits[name].loss)
    fits["both"] = tuner.mix(fits["activations"], fits[best], best)
    return fits, reads | {"both": "activations+context"}


def _write_forecasts(
    stage: FitForecast,
    question: Question,
    tuner: Tuner,
    fits: dict[str, Fit],
    reads: dict[str, str],
    header: kit.Provenance,
) -> None:
    tested, classes = question.splits == "test", np.array(question.classes, object)
    chosen, truths = set(question.kept[tested].tolist()), question.truths[tested]
    every = enumerate(row for rows in question.documents() for row in rows)
    rows = [replace(row, tokens=()) for n, row in every if n in chosen]
    examples = pa.Table.from_pylist(rows, pa.schema(map(kit.FORECASTS_SCHEMA.field, _OF_EXAMPLE)))
    labels = pa.Table.from_pylist([row.labels for row in rows], question.labels)
    renamed = kit.renamed_labels(labels.column_names, _TAKEN)
    labels = labels.rename_columns([renamed.get(name, name) for name in labels.column_names])
    firsts = {row.document: row for row in reversed(rows)}
    placed = [kit.place_in_text(row, row is firsts[row.document]) for row in rows]
    places = pa.Table.from_pylist(placed, kit.PLACE_IN_TEXT)
    shared = {name: part[name] for part in (examples, labels) for name in part.column_names}
    schema = pa.schema([*kit.FORECASTS_SCHEMA, *labels.schema, *places.schema])

    def table(reader: str) -> pa.Table:
        logits = tuner.calibrated(fits[reader]).scores[tested[question.splits != "train"]]
        values = kit.probabilities(logits, len(classes))
        columns = {"target": stage.target, "reader": reader, "reads": reads[reader]}
        found: kit.Row = {key: [value] * len(rows) for key, value in columns.items()}
        found |= {"truth": truths, "forecast": values.max(1)}
        found["ahead"] = pa.array(question.ahead[tested], from_pandas=True)
        found["true_class"] = found["forecast_class"] = [None] * len(rows)
        if len(classes):
            likeliest = values.argmax(1) if len(classes) > 2 else (values[:, 0] > 0.5).astype(int)
            found |= {
                "true_class": classes[truths.astype(int)],
                "forecast_class": classes[likeliest],
            }
        for name in places.column_names:
            found[name] = places[name] if reader == "activations" else [None] * len(rows)
        return pa.table(found | shared, schema)

    readers = {recipe.name: recipe.build() for recipe in stage.recipes()}
    methods = describe_readers(readers, has_peer=bool(question.against))
    header = header.model_copy(update={"format": "forecasts", "methods": methods})
    kit.write_table(stage.tables()[0], map(table, fits), schema, header)


def _write_tuning(
    stage: FitForecast, tuner: Tuner, fits: dict[str, Fit], header: kit.Provenance
) -> None:
    rows = []
    for trial in tuner.trials:
        name = trial["features"]
        layer = kit.site_index(name) // 2 - 1 if re.fullmatch(r"mlp\.\d+", name) else None
        chosen = name == fits[trial["reader"]].variant
        rows.append({"target": stage.target, **trial, "layer": layer, "chosen": chosen})
    table, header = pa.Table.from_pylist(rows), header.model_copy(update={"format": "tuning"})
    kit.write_table(stage.tables()[1], [table], table.schema, header)
