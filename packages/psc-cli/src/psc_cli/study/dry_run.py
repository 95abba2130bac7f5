"""`psc run --dry-run`: the steps of a study, and roughly how much each will write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_cli.study.file import BUILT_IN, Study
from psc_cli.study.steps import Step
from psc_core import ModelSpec, PscError, kit, load_model, read_corpus

_PARAGRAPH_TOKENS, _PARAGRAPHS = 44, 10
"""The mean paragraph of SmolLM2-135M-Instruct, and the mean response in the post."""
_EMBEDDING = 1024
"""SONAR's width, the largest of the built-in autoencoders."""


def print_plan(study: Study, steps: list[Step]) -> None:
    given = {step.name: step.stage for step in reversed(steps)}
    documents, examples = _counts(study, given)
    layers, d_model, itemsize = _shape(study, ModelSpec.of(given["capture"].model))
    total = 0
    for step in steps:
        size = _size(step, given["capture"], documents, examples, (layers, d_model, itemsize))
        total += size
        click.echo(f"{decimal(size):>9}  {kit.printable(str(step))}")
    click.echo(
        f"{decimal(total):>9}  in all, for {documents:,} documents and about {examples:,} examples"
    )


def _counts(study: Study, given: dict[str, Any]) -> tuple[int, int]:
    if study.corpus:
        sizes = [len(kit.paragraph_spans(one.completion)) for one in read_corpus(study.corpus)]
        return len(sizes), sum(sizes)
    first = given.get("prompts", given["generate"])
    limits = [one.limit for one in (first, given["generate"]) if one.limit]
    if study.prompts == BUILT_IN:
        limits.append(len(built_in_prompts()))
    elif source := study.prompts or study.chunks:
        limits.append(sum(1 for _ in kit.read_items(Path(source), first.column)))
    documents = min(limits, default=0)
    paragraphs = min(_PARAGRAPHS, given["generate"].max_new_tokens / _PARAGRAPH_TOKENS)
    return documents, round(documents * paragraphs)


def _shape(study: Study, spec: ModelSpec) -> tuple[int, int, int]:
    try:
        shape = vars(load_model(replace(spec, remote=False)).info)
    except PscError as error:
        if study.estimate.keys() != {"layers", "d_model"}:
            raise
        kit.note(f"{kit.first_line(error)}\nUsing the shape that the study states.")
        shape = {"dtype": spec.dtype, **study.estimate}
    return shape["layers"], shape["d_model"], 2 if shape["dtype"] == "bfloat16" else 4


def _size(
    step: Step, capture: Any, documents: int, examples: int, shape: tuple[int, int, int]
) -> int:
    given, (layers, d_model, itemsize) = step.stage, shape
    if step.name == "capture":
        kept = kit.parse_layers(given.layers or f"0-{layers - 1}", layers)
        return examples * (len(kit.sites_of_layers(kept, layers)) * d_model * itemsize + 500)
    if step.name == "map fit":
        context, hidden = given.flags().get("inputs") == "context", given.training.hidden
        width = 2 * _EMBEDDING if context else layers * 6 // 7 * d_model
        mlp = (width + hidden + _EMBEDDING) * hidden
        weights = mlp if given.training.kind == "mlp" else width * _EMBEDDING
        return 4 * (weights + examples * _EMBEDDING)  # With a set of cached embeddings.
    held_out = int(examples * capture.held_out)
    if step.name == "decode":
        return 400 * given.samples * min(given.limit or held_out, held_out)
    if step.name == "eval":
        return 4_000_000 + 800 * held_out * len(given.files)
    return {
        "prompts": 200 * documents,
        "generate": 600 * documents + 10 * _PARAGRAPH_TOKENS * examples,
        "report": 4_000_000,
    }.get(step.name, 0)
