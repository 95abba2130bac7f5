"""Turns a study into steps."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from psc_cli.study.file import BUILT_IN, SOURCES, Study, Table
from psc_cli.study.paths import StudyFolder
from psc_cli.study.steps import Step, report_step, scoring_step
from psc_core import plugins
from psc_core.kit import Recipe, digest, option_parameters, unknown

_OF_CORPUS = {"model", "model_options", "seed", *SOURCES, "write_prompts", "generate"}


class Plan:
    """The steps of each run. Runs that would write the same corpus or store share the first's."""

    def __init__(self, runs: Mapping[str, Study], folder: Path, source: StudyFolder) -> None:
        self.runs = {name: _located(study, source) for name, study in runs.items()}
        self._folder, self._homes = folder, dict[str, Path]()
        self.by_run = {name: self._plan(name) for name in runs}

    def _plan(self, run: str) -> list[Step]:
        study, own = self.runs[run], self._folder / run
        corpus, store = (
            self._homes.setdefault(digest(study.model_dump(include=keys)), own)
            for keys in (_OF_CORPUS, _OF_CORPUS | {"capture"})
        )
        steps = _steps(study, own, corpus, store / "activations", self._folder)
        return [replace(step, run=run) for step in steps]

    def steps(self, only: Sequence[str] = ()) -> list[Step]:
        """Those of some runs or of all, each once, and then the report."""
        steps: list[Step] = []
        for run in (run for run in self.runs if run in only or not only):
            steps += [step for step in self.by_run[run] if step not in steps]
        return steps + [report_step(self._folder)] * any(step.name == "eval" for step in steps)


def _located(study: Study, source: StudyFolder) -> Study:
    """Return the study with its tables' paths spelt in full, and `fit` and `decode` merged in."""
    tables: Table = {
        "model_options": source.locate("capture", study.model_options),
        "write_prompts": source.locate("prompts", study.write_prompts),
        "generate": source.locate("generate", study.generate),
        "capture": source.locate("capture", study.capture),
        "eval": source.locate("eval", study.eval),
        "maps": {},
        "trained": {},
        "decoders": {},
        "stages": {},
    }
    for name, table in study.maps.items():
        tables["maps"][name] = source.locate("map fit", study.fit | table)
    for name, table in study.trained.items():
        tables["trained"][name] = source.locate("fit", {"decoder": name} | table)
    for label, table in study.decoders.items():
        defaults = {"decoder": label, "name": label} | study.decode
        tables["decoders"][label] = source.locate("decode", defaults | table)
    for label, table in study.stages.items():
        tables["stages"][label] = source.locate(table.get("stage", label), table)
    return study.model_copy(update=tables)


def _steps(study: Study, folder: Path, texts: Path, store: Path, results: Path) -> list[Step]:
    prompts = texts / "prompts.jsonl" if study.prompts in (None, *BUILT_IN) else study.prompts
    corpus = study.corpus or texts / "corpus.jsonl"
    model, seed = {"model": study.model, **study.model_options}, {"seed": study.seed}
    steps = []
    if not study.corpus and not study.prompts:
        files = {"chunks": study.chunks or "CHUNKS", "output": prompts}
        writer = _model_for(study, study.write_prompts)
        steps.append(Step.of("prompts", files, writer, seed, study.write_prompts))
    if not study.corpus:
        files = {"prompts": prompts, "output": corpus}
        writer = _model_for(study, study.generate)
        steps.append(Step.of("generate", files, writer, seed, study.generate))
    reader = _model_for(study, study.capture)
    steps.append(Step.of("capture", reader, study.capture, corpus=corpus, output=store))

    # Whole, since a stage's own flag, such as a fit's --batch-size, may hide the model's.
    spec = Step.of("capture", model, corpus=corpus, output=store).stage.model
    shared = seed | {"store": store, "model": replace(spec, name="")}
    device = {"device": spec.device}
    maps = {name: folder / "maps" / f"{name}.safetensors" for name in study.maps}
    for name, own in study.maps.items():
        steps.append(Step.of("map fit", shared, device, own, output=maps[name]))
    tables = [path.with_suffix(".losses.parquet") for path in maps.values()]
    trained = {name: folder / "trained" / f"{name}.safetensors" for name in study.trained}
    for name, own in study.trained.items():
        steps.append(Step.of("fit", shared, own, decoder=name, output=trained[name]))
    for label, own in study.decoders.items():
        tables.append(folder / "predictions" / f"{label}.parquet")
        settings = _decoding(dict(own), {"map": maps, "trained": trained}, study)
        steps.append(Step.of("decode", shared, study.model_options, settings, output=tables[-1]))
    scoring = scoring_step(results, tables, device | study.eval)
    steps += [scoring] * bool(tables)
    for label, own in study.stages.items():
        name = own.get("stage", label)
        offered = shared | {"model": spec, "corpus": corpus, "db": scoring.stage.db}
        offered |= device | {"output": folder / label}
        wanted = {field.name for field in fields(plugins().find("stage", name).load())}
        own = {key: value for key, value in own.items() if key != "stage"}
        step = Step.of(name, {key: offered[key] for key in offered.keys() & wanted}, own)
        steps.append(replace(step, shown=True))
    return steps


def _model_for(study: Study, table: Table) -> Table:
    """Return the study's model, with those of its options that can take effect in one stage."""
    if table.get("api_base"):
        return {"model": study.model}
    options = dict(study.model_options)
    if table.get("remote", options.get("remote")):
        options.pop("device", None)  # It still places the encoders, the fits and the scorers.
    return {"model": study.model, **options}


def _decoding(settings: Table, files: dict[str, dict[str, Path]], study: Study) -> Table:
    options = dict(settings.pop("options", {}))
    for key, named in files.items():
        if name := settings.pop(key, None):
            if name not in named:
                raise unknown(key, name, named)
            options["checkpoint"] = named[name]
    return settings | {"options": decoder_options(settings["decoder"], options, study.sampling)}


def decoder_options(decoder: str, own: Mapping[str, Any], shared: Mapping[str, Any]) -> Table:
    """A decoder's options, checked, with those of `shared` that it has a parameter for."""
    known = option_parameters("decoder", decoder)
    options = {key: value for key, value in shared.items() if key in known} | dict(own)
    Recipe.of("decoder", decoder, options)
    return options
