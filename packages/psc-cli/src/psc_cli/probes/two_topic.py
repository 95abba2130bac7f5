"""Runs a two-topic probe: stores altered activations, then decodes, scores and reports them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psc_cli.runner.execute import run_steps
from psc_cli.runner.step import Step
from psc_cli.study.decoders import decoder_options
from psc_cli.study.results import report_step, scoring_step
from psc_core import ModelSpec, PscError, internal, kit


@dataclass(frozen=True)
class _Decoding:
    """How a probe is decoded, unless the user says otherwise."""

    decoders: tuple[str, ...]
    samples: int
    store_suffixes: tuple[str, ...] = ("",)
    """What follows `activations` in the name of each store that the intervention writes."""


_DECODING = {
    "layers": _Decoding(("continuation",), samples=4),
    "tokens": _Decoding(("continuation",), samples=4),
    "breaks": _Decoding(("continuation", "regenerated"), samples=2),
    "steer": _Decoding(("steered",), samples=4, store_suffixes=("", "-random")),
}
_SAMPLING = {"max_new_tokens": 24}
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
    if name not in _DECODING:
        raise kit.unknown("probe", name, _DECODING)
    folder = Path(output)
    usual = _DECODING[name]
    intervene = Step.of(
        "intervene",
        intervention,
        probe=name,
        model=ModelSpec.of(model),
        output=folder,
        scorer=scorer,
        scorer_options=scorer_options,
        seed=seed,
    )
    spec = intervene.settings.model
    steps = [intervene]
    options_by_decoder = share_options(decoders or usual.decoders, options or {}, _SAMPLING)
    for decoder, options_of_decoder in options_by_decoder.items():
        for suffix in usual.store_suffixes:
            decode = Step.of(
                "decode",
                store=folder / f"activations{suffix}",
                output=folder / "predictions" / f"{decoder}{suffix}.parquet",
                decoder=decoder,
                options=options_of_decoder,
                name=decoder + suffix,
                samples=samples or usual.samples,
                seed=seed,
                model=spec,
            )
            steps.append(decode)
    scoring = {"scorer": scorer, "options": scorer_options, "run": name, "device": spec.device}
    run_steps([*steps, scoring_step(folder, steps, scoring), report_step(folder)], folder)
    return folder


def share_options(
    decoders: Sequence[str], options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Give each decoder those of the options that it takes. Raises for one that none takes."""
    if options and not decoders:
        raise PscError("-O sets an option of a decoder, and there is no -d.")
    known = {key for decoder in decoders for key in internal.option_parameters("decoder", decoder)}
    # These go to every decoder, which refuses them unless it takes any keyword.
    unclaimed = {key: value for key, value in options.items() if key not in known}
    shared = {**defaults, **options}
    return {decoder: decoder_options(decoder, unclaimed, shared) for decoder in decoders}
