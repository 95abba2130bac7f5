"""Turns one run of a study into steps: which stage each of its tables sets, and in which order."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

from psc_cli.runner.step import Step
from psc_cli.study.decoders import AUTO, can_use_server, choose_split, decoder_options, has_contest
from psc_cli.study.file import BUILT_IN, VERDICT_KEYS, Study, Table
from psc_cli.study.results import scoring_step
from psc_cli.study.server import served, with_server
from psc_core import ModelSpec, PscError, internal, kit, plugins


@dataclass(frozen=True)
class RunFolders:
    """Where one run of a study writes."""

    results: Path
    """The study's folder, which has the database and the report of all its runs."""
    run: Path
    texts: Path
    """The folder of the prompts and the corpus, which may be an earlier run's."""
    store: Path
    """The store, which may be an earlier run's."""
    contest: Path
    """The contest's table, which may be an earlier run's."""


class Run:
    """One run of a study. `steps` lists its steps in the order in which they run."""

    def __init__(self, name: str, study: Study, folders: RunFolders) -> None:
        self.study = study
        self._folders = folders
        self.prompts_file = folders.texts / "prompts.jsonl"
        """The place of the prompts that psc writes or ships."""
        self._corpus = study.corpus or folders.texts / "corpus.jsonl"

        self.writing = self._writing_steps()
        """The steps that make the corpus, of which the last generates the responses."""
        self.capture = self._capture_step(self._model_flags(study.capture), study.capture)
        # The model's options are parsed once, by a step that never runs. Later stages get the whole
        # spec, since a flag of their own, such as --batch-size, would hide the model's.
        all_options = {"model": study.model, **study.model_options}
        self._model: ModelSpec = self._capture_step(all_options).settings.model

        maps = self._map_steps()
        trained = self._training_steps()
        decoders = self._decoding_steps(maps, trained)
        contests = self._contest_steps()
        scored = [*maps.values(), *decoders, *contests]
        eval_flags = {"device": self._model.device} | self._with_futures(study.eval)
        scoring = scoring_step(folders.results, scored, eval_flags)
        further = self._further_steps(scoring.settings.db)
        # Rollouts that another step reads are drawn before it, wherever they stand in the file.
        labels_read = map(study.futures_stage, [study.eval, *study.stages.values()])
        resampling = [further.pop(label) for label in dict.fromkeys(labels_read) if label]

        # A map's fit and the contest let go of the model, so what can do without them goes first.
        fits = [*maps.values(), *trained.values()]
        after_fits = [step for step in decoders if any(map(step.needs, fits))]
        before_fits = [step for step in decoders if step not in after_fits]
        steps = [*self.writing, self.capture, *resampling, *before_fits]
        steps += [*fits, *after_fits, *contests]
        if scored:
            steps.append(scoring)
        steps += further.values()
        self.steps = [replace(step, run=name) for step in steps]
        self.has_scores = any(step.name == scoring.name for step in steps)

    def _writing_steps(self) -> list[Step]:
        study = self.study
        if study.corpus:
            return []
        steps = []
        if not study.prompts:
            # A dry run can do without the chunks, and shows this word in their place.
            files: Table = {"chunks": study.chunks or "CHUNKS", "output": self.prompts_file}
            steps.append(self._writing_step("prompts", files, study.write_prompts))
        is_users_file = study.prompts and study.prompts not in BUILT_IN
        prompts = study.prompts if is_users_file else self.prompts_file
        files = {"prompts": prompts, "output": self._corpus}
        steps.append(self._writing_step("generate", files, study.generate))
        return steps

    def _writing_step(self, stage: str, files: Table, table: Table) -> Step:
        table = with_server(table, self.study)
        return Step.of(stage, files, self._model_flags(table), {"seed": self.study.seed}, table)

    def _capture_step(self, *tables: Table) -> Step:
        return Step.of("capture", *tables, corpus=self._corpus, output=self._folders.store)

    def _model_flags(self, table: Table) -> Table:
        """Return the study's model, with those of its options that can take effect in one stage."""
        if table.get("api_base"):
            return {"model": self.study.model}
        options = dict(self.study.model_options)
        if table.get("remote", options.get("remote")):
            options.pop("device", None)  # It still places the encoders, the fits and the scorers.
        return {"model": self.study.model, **options}

    def _store_flags(self) -> Table:
        """Return the flags that every stage gets if it reads the store."""
        model = replace(self._model, name="")  # The store has the model's name.
        return {"seed": self.study.seed, "store": self._folders.store, "model": model}

    def _verdict_flags(self, stage: str) -> Table:
        """Return those of the study's `VERDICT_KEYS` that are set, and that a stage has."""
        settings = internal.flat_settings(plugins().find("stage", stage).load())
        return self.study.model_dump(include=settings.keys() & VERDICT_KEYS, exclude_none=True)

    def _usable_flags(self, step: Step) -> Table:
        """Return a step's `_verdict_flags`, without those that its own settings rule out."""
        flags = self._verdict_flags(step.name)
        return {key: value for key, value in flags.items() if step.settings.has_use_for(key)}

    def unused_keys(self) -> list[str]:
        """Return those of the study's `VERDICT_KEYS` that are set, and that no stage can use."""
        given = self.study.model_dump(include=set(VERDICT_KEYS), exclude_none=True)
        taken = {key for step in self.steps for key in self._usable_flags(step)}
        return [key for key in given if key not in taken]

    def _map_steps(self) -> dict[str, Step]:
        shared = self._store_flags() | {"device": self._model.device}
        steps = {}
        for name, table in self.study.maps.items():
            output = self._folders.run / "maps" / f"{name}.safetensors"
            steps[name] = Step.of(
                "map fit", shared, self._verdict_flags("map fit"), table, output=output
            )
        return steps

    def _training_steps(self) -> dict[str, Step]:
        steps = {}
        for name, table in self.study.trained.items():
            output = self._folders.run / "trained" / f"{name}.safetensors"
            shared = self._store_flags()
            verdict_flags = self._usable_flags(Step.of("fit", shared, table, output=output))
            steps[name] = Step.of("fit", shared, verdict_flags, table, output=output)
        return steps

    def _decoding_steps(self, maps: Mapping[str, Step], trained: Mapping[str, Step]) -> list[Step]:
        tables = self.study.decoders
        files = {label: self._folders.run / "predictions" / f"{label}.parquet" for label in tables}
        split = choose_split(tables.values(), maps, files.values())
        steps = []
        for label, table in tables.items():
            flags = dict(table)
            if flags.get("split") == AUTO:
                flags["split"] = split
            options = dict(flags.pop("options", {}))
            for key, fits in (("map", maps), ("trained", trained)):
                name = flags.pop(key, None)
                if name:
                    options["checkpoint"] = _checkpoint_of(key, name, fits)
            flags["options"] = decoder_options(flags["decoder"], options, self.study.sampling)
            if can_use_server(table):
                flags = with_server(flags, self.study)
            if flags.get("api_base"):
                served_model = served(replace(self._model, name=""))
                shared = [self._store_flags() | {"model": served_model}]
            else:
                shared = [self._store_flags(), self.study.model_options]
            steps.append(Step.of("decode", *shared, flags, output=files[label]))
        return steps

    def _contest_steps(self) -> list[Step]:
        """Return the contest's step, if the study has one."""
        if not has_contest(self.study):
            return []
        table = self.study.contest if isinstance(self.study.contest, dict) else {}
        shared = self._store_flags() | self._verdict_flags("contest")
        return [Step.of("contest", shared, table, output=self._folders.contest)]

    def _with_futures(self, table: Table) -> Table:
        """Return a copy of a table, with the folder of the stage that its `futures` names."""
        label = self.study.futures_stage(table)
        if label is None:
            return dict(table)
        if self.study.stages[label].get("stage", label) != "resample":
            raise PscError(f'futures = "{label}" must name a stage `resample`, or its folder.')
        return table | {"futures": self._folders.run / label}

    def _with_forecast(self, table: Table, earlier: Mapping[str, Step]) -> Table:
        """Return a table with the folder of the stage that its `forecast` names, if it does."""
        label = table.get("forecast")
        if not isinstance(label, str) or label not in self.study.stages:
            return table
        if label not in earlier or earlier[label].name != "forecast":
            raise PscError(
                f'forecast = "{label}" must name a stage `forecast` that stands above, or a folder.'
            )
        return table | {"forecast": self._folders.run / label}

    def _further_steps(self, database: Path) -> dict[str, Step]:
        """Return the steps of `[stages]` by label. Each gets the study's values that it takes."""
        offered = self._store_flags() | {
            "model": self._model,
            "device": self._model.device,
            "corpus": self._corpus,
            "db": database,
        }
        steps: dict[str, Step] = {}
        for label, table in self.study.stages.items():
            flags = self._with_forecast(self._with_futures(table), steps)
            stage = flags.pop("stage", label)
            offered["output"] = self._folders.run / label
            settings_class = plugins().find("stage", stage).load()
            field_names = {field.name for field in fields(settings_class)}
            taken = {key: value for key, value in offered.items() if key in field_names}
            if issubclass(settings_class, kit.Serving):
                flags = with_server(flags, self.study)
                if flags.get("api_base") and "model" in taken:
                    taken["model"] = served(self._model)
            # Only the stage's own settings tell which of the verdict's it has a use for.
            verdict_flags = self._usable_flags(Step.of(stage, taken, flags))
            step = Step.of(stage, taken, verdict_flags, flags)
            steps[label] = replace(step, is_shown=True)
        return steps


def _checkpoint_of(kind: str, name: str, fits: Mapping[str, Step]) -> Path:
    """Return the file of the map or the trained decoder that a decoder's table names."""
    if name not in fits:
        raise kit.unknown(kind, name, fits)
    return Path(fits[name].settings.output)
