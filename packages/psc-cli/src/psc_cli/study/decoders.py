"""What follows from a study's decoders: their options and examples, and the need of a contest."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from psc_cli.plugin import OUR_PACKAGES
from psc_cli.runner.step import Step
from psc_cli.study.file import Study, Table
from psc_core import PscError, internal, kit, plugins

AUTO = "auto"
"""The `split` that has `psc decode` take every example of a store with cross-validated maps."""
_PACKAGE_OF_UNTRAINED_DECODERS = "psc-capture"


def has_contest(study: Study) -> bool:
    """Return whether a study runs `psc contest`, as by default one that reads activations does."""
    if study.contest is not None:
        return study.contest is not False
    if all(stage.name != "contest" for stage in plugins().of_kind("stage")):
        return False  # psc-maps is not installed.
    decoders = [table["decoder"] for table in study.decoders.values()]
    return bool(study.maps) or any(map(_may_read_activations, decoders))


def can_use_server(table: Table) -> bool:
    """Return whether a study's server writes for a decoder, as for one that needs no weights."""
    is_trained = internal.is_trained("decoder", table["decoder"])
    return not (is_trained or _may_read_activations(table["decoder"]))


def _may_read_activations(decoder: str) -> bool:
    """Judge by the decoder's class, since its checkpoint may not exist yet."""
    factory = plugins().find("decoder", decoder).load()
    reads = getattr(factory, "reads", ())
    if isinstance(reads, Collection) and reads:
        return "activations" in reads
    # Apart from the baseline that is given nothing, it declares what it reads once it is built.
    return getattr(factory, "true_tokens", None) != 0


def choose_split(decoders: Iterable[Table], maps: Mapping[str, Step], files: Iterable[Path]) -> str:
    """Return `AUTO` if every decoder can be tested on every example, and else `test`.

    A study whose maps or guesses, in `files`, are of a single split stays on that, and keeps them.
    """
    if not all(_can_guess_everywhere(table, maps) for table in decoders):
        return "test"
    losses = [table for step in maps.values() for table in step.plan.result_tables()]
    if any(map(_lacks_folds, losses)) or any(map(_is_of_test_split, files)):
        return "test"
    return AUTO


def _can_guess_everywhere(table: Table, maps: Mapping[str, Step]) -> bool:
    """Return whether a decoder leaves its split open, and learns from no group that it guesses."""
    package = plugins().find("decoder", table["decoder"]).plugin
    if table.get("split") != AUTO or package not in OUR_PACKAGES:
        return False
    if table.get("map") in maps:
        return maps[table["map"]].settings.is_cross_validated
    return package == _PACKAGE_OF_UNTRAINED_DECODERS


def _lacks_folds(losses: Path) -> bool:
    if not losses.is_file():
        return False
    try:
        table = internal.read_parquet(losses)
    except PscError:
        return False  # It is damaged, and will be written again.
    return "fold" not in table.column_names or table["fold"].null_count > 0


def _is_of_test_split(file: Path) -> bool:
    try:
        header = internal.earlier_provenance(file)
    except PscError:
        return False  # The step that would write the file reports it.
    return header is not None and header.settings.get("split", "test") == "test"


def decoder_options(decoder: str, given: Mapping[str, Any], shared: Mapping[str, Any]) -> Table:
    """Return a decoder's options, checked, with those of `shared` that it has a parameter for."""
    parameters = internal.option_parameters("decoder", decoder)
    options = {key: value for key, value in shared.items() if key in parameters} | dict(given)
    kit.Recipe.of("decoder", decoder, options)  # It raises for a wrong option.
    return options
