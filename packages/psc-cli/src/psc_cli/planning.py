"""Turns a study into steps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from psc_cli.steps import Step, closing_steps
from psc_cli.study import BUILT_IN, Settings, Study
from psc_core.errors import unknown
from psc_core.factories import Recipe, option_parameters


def plan(study: Study, folder: Path) -> list[Step]:
    model, seed = {"model": study.model, **study.model_options}, {"seed": study.seed}
    prompts = folder / "prompts.jsonl" if study.prompts in (None, BUILT_IN) else study.prompts
    corpus, store = study.corpus or folder / "corpus.jsonl", folder / "activations"
    steps = []
    if not study.corpus and not study.prompts:
        settings = {"output": prompts} | model | seed | study.write_prompts
        steps.append(Step("prompts", [study.chunks or "CHUNKS"], settings))
    if not study.corpus:
        steps.append(
            Step("generate", [prompts], {"output": corpus} | model | seed | study.generate)
        )
    steps.append(Step("capture", [corpus], {"output": store} | model | study.capture))

    maps = {name: folder / "maps" / f"{name}.safetensors" for name in study.maps}
    for name, settings in study.maps.items():
        steps.append(Step("map fit", [store], {"output": maps[name]} | seed | study.fit | settings))
    tables = [path.with_suffix(".losses.parquet") for path in maps.values()]
    for label, own in study.decoders.items():
        tables.append(folder / "predictions" / f"{label}.parquet")
        settings = {"decoder": label, "name": label, "output": tables[-1]} | seed | study.decode
        steps.append(
            Step("decode", [store], _decoding(settings | own, maps, study) | study.model_options)
        )
    return steps + closing_steps(folder, tables, study.eval)


def _decoding(settings: Settings, maps: dict[str, Path], study: Study) -> Settings:
    options = dict(settings.pop("options", {}))
    if name := settings.pop("map", None):
        if name not in maps:
            raise unknown("map", name, maps)
        options["checkpoint"] = maps[name]
    return settings | {"options": decoder_options(settings["decoder"], options, study.sampling)}


def decoder_options(decoder: str, own: Mapping[str, Any], shared: Mapping[str, Any]) -> Settings:
    """A decoder's options, checked, with those of `shared` that it has a parameter for."""
    known = option_parameters("decoder", decoder)
    options = {key: value for key, value in shared.items() if key in known} | dict(own)
    Recipe.of("decoder", decoder, options)
    return options
