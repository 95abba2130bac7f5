"""A two-topic probe is an intervention's store, decoded, scored and reported as a study's is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from psc_cli.planning import decoder_options
from psc_cli.steps import Step, closing_steps, model_flags, run_steps
from psc_core.errors import PscError, unknown
from psc_core.factories import option_parameters
from psc_core.models import ModelSpec

DEFAULTS = {
    "layers": (["continuation"], 4),
    "tokens": (["continuation"], 4),
    "breaks": (["continuation", "regenerated"], 2),
    "steer": (["steered"], 4),
}
"""Each probe's decoders and samples."""
SAMPLING = {"max_new_tokens": 24}
"""A probe asks for the topic, which the first words give away."""


def probe(
    name: str,
    model: str | ModelSpec,
    output: str | Path,
    *,
    decoders: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    samples: int | None = None,
    scorer: str = "cosine",
    scorer_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    **intervention: Any,
) -> Path:
    """Run the probe `layers`, `tokens`, `breaks` or `steer` into a folder. Run it again to resume.

    `options` go to the decoders that have them, and `intervention` to `psc intervene`.
    """
    if name not in DEFAULTS:
        raise unknown("probe", name, DEFAULTS)
    folder, usual = Path(output), DEFAULTS[name]
    flags = model_flags(ModelSpec(name=model) if isinstance(model, str) else model) | {"seed": seed}
    scoring = {"scorer": scorer, "scorer_options": scorer_options or {}}
    steps = [Step("intervene", [name], {"output": folder} | flags | intervention | scoring)]
    tables = []
    for decoder, own in share_options(decoders or usual[0], options or {}, SAMPLING).items():
        for control in ("", "-random") if name == "steer" else ("",):
            tables.append(folder / "predictions" / f"{decoder}{control}.parquet")
            settings: dict[str, Any] = {
                "decoder": decoder,
                "options": own,
                "name": decoder + control,
            }
            settings |= {"samples": samples or usual[1], "output": tables[-1]} | flags
            steps.append(Step("decode", [folder / f"activations{control}"], settings))
    scoring = {"run": name, "scorer": scorer, "options": scorer_options or {}}
    run_steps(steps + closing_steps(folder, tables, scoring))
    return folder


def share_options(
    decoders: Sequence[str], options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each decoder gets the options that it has. One that none has goes to all, to be refused."""
    if options and not decoders:
        raise PscError("-O sets an option of a decoder, and there is no -d.")
    known = {key for decoder in decoders for key in option_parameters("decoder", decoder)}
    others = {key: value for key, value in options.items() if key not in known}
    return {one: decoder_options(one, others, {**defaults, **options}) for one in decoders}
