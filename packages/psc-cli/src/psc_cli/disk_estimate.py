"""`psc run --dry-run`: the steps of a study, and roughly how much each will write."""

from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from psc_cli.built_in_prompts import built_in_prompts
from psc_cli.steps import Step
from psc_cli.study import BUILT_IN, Study
from psc_core.corpus import read_corpus, read_items
from psc_core.errors import PscError, first_line
from psc_core.models import load_model
from psc_core.paragraphs import paragraph_spans
from psc_core.sites import parse_layers, sites_of_layers
from psc_core.terminal import note, printable

_PARAGRAPH_TOKENS, _PARAGRAPHS = 44, 10
"""The mean paragraph of SmolLM2-135M-Instruct, and the mean response in the post."""
_EMBEDDING = 1024
"""SONAR's width, the largest of the built-in autoencoders."""


def print_plan(study: Study, steps: list[Step]) -> None:
    given = {step.command: step.parsed().params for step in steps}
    documents, examples = _counts(study, given)
    layers, d_model, itemsize = _shape(study)
    total = 0
    for step in steps:
        size = _size(step, given["capture"], documents, examples, (layers, d_model, itemsize))
        total += size
        click.echo(f"{decimal(size):>9}  {printable(str(step))}")
    click.echo(
        f"{decimal(total):>9}  in all, for {documents:,} documents and about {examples:,} examples"
    )


def _counts(study: Study, given: dict[str, dict[str, Any]]) -> tuple[int, int]:
    if study.corpus:
        sizes = [len(paragraph_spans(one.completion)) for one in read_corpus(study.corpus)]
        return len(sizes), sum(sizes)
    first = given.get("prompts", given["generate"])
    limits = [one["limit"] for one in (first, given["generate"]) if one["limit"]]
    if study.prompts == BUILT_IN:
        limits.append(len(built_in_prompts()))
    elif source := study.prompts or study.chunks:
        limits.append(sum(1 for _ in read_items(Path(source), first["column"])))
    documents = min(limits, default=0)
    paragraphs = min(_PARAGRAPHS, given["generate"]["max_new_tokens"] / _PARAGRAPH_TOKENS)
    return documents, round(documents * paragraphs)


def _shape(study: Study) -> tuple[int, int, int]:
    options = {
        key: v for key, v in study.model_options.items() if key in ("revision", "dtype", "device")
    }
    try:
        info = load_model(study.model, **options).info
    except PscError as error:
        if study.estimate.keys() != {"layers", "d_model"}:
            raise
        note(f"{first_line(error)}\nUsing the shape that the study states.")
        layers, d_model, dtype = (
            study.estimate["layers"],
            study.estimate["d_model"],
            options.get("dtype"),
        )
    else:
        layers, d_model, dtype = info.layers, info.d_model, info.dtype
    return layers, d_model, 2 if dtype == "bfloat16" else 4


def _size(
    step: Step, capture: dict[str, Any], documents: int, examples: int, shape: tuple[int, int, int]
) -> int:
    given, (layers, d_model, itemsize) = step.parsed().params, shape
    if step.command == "capture":
        kept = parse_layers(given["layers"] or f"0-{layers - 1}", layers)
        return examples * (len(sites_of_layers(kept, layers)) * d_model * itemsize + 500)
    if step.command == "map fit":
        width = 2 * _EMBEDDING if given["reads"] == "context" else layers * 6 // 7 * d_model
        hidden = given["hidden"]
        weights = (
            (width + hidden + _EMBEDDING) * hidden if given["kind"] == "mlp" else width * _EMBEDDING
        )
        return 4 * (weights + examples * _EMBEDDING)  # With a set of cached embeddings.
    held_out = int(examples * capture["held_out"])
    if step.command == "decode":
        return 400 * given["samples"] * min(given["limit"] or held_out, held_out)
    return {
        "prompts": 200 * documents,
        "generate": 600 * documents + 10 * _PARAGRAPH_TOKENS * examples,
        "eval": 4_000_000 + 800 * held_out * len(step.arguments),
        "report": 4_000_000,
    }[step.command]
