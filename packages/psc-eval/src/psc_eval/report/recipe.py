"""How a run was made: its commands and its packages."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from psc_core import PscError, internal, plugins
from psc_core.internal import Row
from psc_eval.database.next_units import CEILING
from psc_eval.findings.run_results import RunResults, RunSource
from psc_eval.report.spelling import spelt_settings
from psc_eval.report.verdicts import opponent_in_words
from psc_eval.report.wording import listed, model_name

_STAGES = {"map": "map fit", "decoder": "decode", "contest": "contest"}
"""The stage that writes each kind of source."""
_OF_RESAMPLING = (
    "samples",
    "precision",
    "limit",
    "max_new_tokens",
    "screen",
    "screen_share",
    "seed",
)
"""The recorded settings of rollouts that are flags of the same name."""
_FUTURES = "futures"
_REBUILT = "# Rebuilt from the files' records. Put in your own STORE, and each FILE."


def commands(db: Path, runs: list[RunResults]) -> list[str]:
    """Return the commands that a study left beside the database, and one for each other file."""
    file = db.with_name(internal.COMMANDS_FILE)
    recorded = file.read_text("utf-8", "replace") if file.is_file() else ""
    recorded_files = {Path(word.strip("'")).name for word in recorded.split()}
    rebuilt = [command for run in runs for command in _rebuilt_commands(run, recorded_files)]
    if "psc scan " not in recorded:
        rebuilt += _scan_commands(runs)
    resamplings = [] if "psc resample " in recorded else list(_resample_commands(runs))
    if resamplings:  # Whatever was recorded has read the rollouts, and so comes after them.
        return [_REBUILT, *resamplings, *recorded.splitlines(), *rebuilt]
    if not rebuilt:
        return recorded.splitlines()
    return [*recorded.splitlines(), _REBUILT, *rebuilt]


def opponents(run: RunResults) -> str:
    """Name the other models that have read the run's text."""
    others = [method for method in run.methods if method.role in ("untrained", "peer")]
    return listed(list(dict.fromkeys(map(opponent_in_words, others))))


def settings_in_words(run: RunResults) -> list[tuple[RunSource, str]]:
    """Return each source with its settings. Those of a forecast's later tables repeat its own."""
    entries: dict[tuple[str, str], RunSource] = {}
    for source in run.sources:
        words = spelt_settings(_shown_settings(source, run))
        entries.setdefault((source.name, words), source)
    return [(source, words) for (_, words), source in entries.items()]


def _shown_settings(source: RunSource, run: RunResults) -> Row:
    """Leave out the remarks, which the chapters give, and name a peer that is known by a hash."""
    settings = {name: value for name, value in source.settings.items() if name != "remarks"}
    readers = run.methods_of("forecast", source.name)
    if source.kind == "contest":
        readers = run.methods_of("contest")
    peers = [reader.model for reader in readers if reader.role == "peer" and reader.model]
    if peers and isinstance(settings.get("opponents"), dict):
        settings["opponents"] = settings["opponents"] | {"peer": model_name(peers[0])}
    return settings


def package_versions(run: RunResults) -> str:
    versions = {pair for source in run.sources for pair in source.packages.items()}
    return ", ".join(f"{name} {version}" for name, version in sorted(versions))


def _scan_commands(runs: list[RunResults]) -> Iterator[str]:
    for run in runs:
        for source in run.sources:
            if source.kind == "scan":
                inputs = source.settings["forecast"], source.settings["transcripts"]
                yield shlex.join(["psc", "scan", *inputs, "-o", "scan"])


def _resample_commands(runs: list[RunResults]) -> Iterator[str]:
    for run in runs:
        for source in run.sources:
            if source.kind == "rollouts" or _is_ceiling(run, source):
                yield _resample_command(source)


def _is_ceiling(run: RunResults, source: RunSource) -> bool:
    """Return whether a source is the decoder that `psc eval --futures` makes of rollouts."""
    return run.has_ceiling and (source.kind, source.name) == ("decoder", CEILING)


def _resample_command(source: RunSource) -> str:
    settings = source.settings
    flags: Row = {"outcome": settings["outcome"]}
    if settings.get("imported") and not settings.get("store"):
        return shlex.join(
            ["psc", "resample", "FILE", "--outcome", flags["outcome"], "-o", _FUTURES]
        )
    if settings.get("imported"):
        flags["rollouts"] = "FILE"
    flags |= {name: settings.get(name) for name in _OF_RESAMPLING}
    if settings.get("split") != "all":
        flags["split"] = settings.get("split")
    words = ["psc", "resample", "STORE"]
    if settings.get("perturbed_samples"):
        words.append("--perturb")
        flags |= {"perturb_samples": settings["perturbed_samples"], **(settings["meaning"] or {})}
    for name, value in flags.items():
        if value:
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join([*words, "-o", _FUTURES])


def _rebuilt_commands(run: RunResults, recorded_files: set[str]) -> Iterator[str]:
    sources = [source for source in run.sources if not _is_ceiling(run, source)]
    source_of_file = {
        source.file: source
        for source in sources
        if source.kind in _STAGES and source.file and source.file not in recorded_files
    }
    if not source_of_file:
        return
    maps_first = sorted(source_of_file.values(), key=lambda source: source.kind != "map")
    for source in maps_first:
        if source.settings:
            with suppress(PscError):  # psc-maps need not be installed.
                yield _source_command(_with_peer(source, run))
    words = ["psc", "eval", *source_of_file, "--db", run.db.name, "--run", run.run]
    if run.has_ceiling:
        words += ["--futures", _FUTURES]
    for source in run.sources:
        if source.kind == "scorer":
            words += ["-s", source.name, *_scorer_options(source)]
    yield shlex.join(words)


def _with_peer(source: RunSource, run: RunResults) -> RunSource:
    """Give a contest its setting `against`, which is recorded with the peer's reader."""
    if source.kind != "contest":
        return source
    peers = [reader.model for reader in run.methods_of("contest") if reader.role == "peer"]
    return replace(source, settings=source.settings | {"against": peers[0] if peers else "none"})


def _scorer_options(scorer: RunSource) -> Iterator[str]:
    with suppress(PscError):  # Its plugin need not be installed.
        for name, parameter in internal.option_parameters("scorer", scorer.name).items():
            value = scorer.settings.get(name, parameter.default)
            if value != parameter.default:
                yield from ("-O", f"{scorer.name}.{name}={value}")


def _source_command(source: RunSource) -> str:
    """Return the command that would write a source's file again."""
    stage = _STAGES[source.kind]
    output = f"{source.name}.safetensors" if source.kind == "map" else str(source.file)
    words = ["psc", *stage.split(), "STORE"]
    for key, setting in internal.flat_settings(plugins().find("stage", stage).load()).items():
        value = source.settings.get(setting.name)
        is_flag_of_content = (
            setting.within not in ("model", "workers") and not setting.flag.argument
        )
        if not is_flag_of_content or value in (None, setting.default):
            continue
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, dict):
            words += [flag, value["name"], *_plugin_options(value, source.settings)]
        else:
            words += [flag, str(value)]
    return shlex.join([*words, "-o", output])


def _plugin_options(recipe: Row, settings: Row) -> Iterator[str]:
    """Yield the `-O` flags of a recorded decoder or autoencoder, with FILE in place of a path."""
    file_options = {"checkpoint", *(settings.get("files") or ())}
    for name, value in recipe.items():
        if name != "name" and value is not None:
            yield from ("-O", f"{name}={'FILE' if name in file_options else value}")
