"""`psc run --dry-run`: a study's steps, roughly how much each will write, and which are current."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import click
from rich.filesize import decimal

from psc_cli.runner.step import Step
from psc_cli.study.built_in_prompts import built_in_prompts
from psc_cli.study.file import BUILT_IN
from psc_cli.study.layout import STAGES_WITH_OPPONENTS, Layout
from psc_cli.study.run_steps import Run
from psc_core import Division, Document, ModelSpec, PscError, internal, kit, load_model, read_corpus

_TOKENS_PER_UNIT = {"paragraph": 44, "line": 30, "sentence": 20}
"""The paragraph is the mean one of SmolLM2-135M-Instruct."""
_PARAGRAPHS_PER_RESPONSE = 10
"""The mean response in the ParaScopes post."""
_CHARACTERS_PER_TOKEN = 4


class _ModelShape(NamedTuple):
    layers: int
    d_model: int
    dtype: str


def print_steps(layout: Layout, steps: Sequence[Step], statuses: Sequence[str]) -> None:
    """Print each step as a command, between its size and its status, and then the totals."""
    names_of_runs = {step.run for step in steps}
    sizes = {name: _size(run) for name, run in layout.runs.items() if name in names_of_runs}
    first_size = sizes[steps[0].run]  # For the report, which belongs to no single run.
    total_bytes = 0
    for step, reason in zip(steps, statuses, strict=True):
        estimate = step.plan.estimate_bytes(sizes.get(step.run, first_size))
        total_bytes += estimate or 0
        disk_use = "unknown" if estimate is None else decimal(estimate)
        status = f"to do: {reason}" if reason else "current"
        click.echo(kit.printable(f"{disk_use:>9}  {step}  # {status}"))
    documents = sum(size.documents for size in sizes.values())
    examples = sum(size.examples for size in sizes.values())
    click.echo(
        f"{decimal(total_bytes):>9}  in all, for {documents:,} documents and about "
        f"{examples:,} examples"
    )
    _note_opponents(steps, sizes)


def _note_opponents(steps: Sequence[Step], sizes: Mapping[str, internal.StudySize]) -> None:
    """Say what the opponents cost, which a contest or a forecast captures into the store."""
    seen = set()
    for step in steps:
        if step.name not in STAGES_WITH_OPPONENTS:
            continue
        peer = step.settings.peer
        opponents = (step.settings.store, peer, step.settings.hide)
        if opponents in seen:
            continue
        seen.add(opponents)
        disk_use, time = internal.estimate_opponents(peer, sizes[step.run])
        kit.note(
            f"The opponents for {step.plan.outputs()[0]} take about {decimal(disk_use)}, and "
            f"about {time:.1f} times as long as `psc capture`."
        )


def _size(run: Run) -> internal.StudySize:
    capture = run.capture.settings
    if run.study.corpus:
        corpus = read_corpus(run.study.corpus, capture.column)
        unit_counts = [_count_units(document, capture.division) for document in corpus]
        documents = len(unit_counts)
        examples = sum(unit_counts)
    else:
        generate = run.writing[-1].settings
        documents = _count_prompts(run) * generate.samples
        examples = _expected_units(documents, generate.max_new_tokens, capture.division)
    shape = _model_shape(run)
    return internal.StudySize(
        documents=documents,
        examples=examples,
        test_examples=int(examples * capture.held_out),
        layers=shape.layers,
        d_model=shape.d_model,
        bytes_per_activation=2 if shape.dtype == "bfloat16" else 4,
    )


def _count_prompts(run: Run) -> int:
    """Return how many prompts will be answered, or 0 if the study has no text and no limit."""
    study = run.study
    column = run.writing[0].settings.column
    limits = [step.settings.limit for step in run.writing if step.settings.limit]
    if study.prompts in BUILT_IN:
        limits.append(len(built_in_prompts(str(study.prompts))))
    elif study.prompts:
        limits.append(sum(1 for _ in internal.Corpus(study.prompts, column, prompts=True)))
    elif study.chunks:
        limits.append(sum(1 for _ in internal.read_items(study.chunks, column)))
    return min(limits, default=0)


def _expected_units(documents: int, max_new_tokens: int, division: Division) -> int:
    """Return roughly how many units there will be in responses that are yet to be written."""
    usual_length = _PARAGRAPHS_PER_RESPONSE * _TOKENS_PER_UNIT["paragraph"]
    response_length = min(usual_length, max_new_tokens)
    name, _, count = division.unit.partition(":")
    unit_length = int(count) if name == "tokens" else _TOKENS_PER_UNIT.get(name, response_length)
    return round(documents * response_length / unit_length)


def _count_units(document: Document, division: Division) -> int:
    """Count a document's units without the model's tokeniser, from tokens of a typical length."""
    markers = division.markers_or(kit.Markers())
    text = document.completion
    if document.reasoning:
        text = f"{markers.open}{document.reasoning}\n{markers.close}{text}"
    sections = kit.find_sections(text, 0, markers)
    token_ends = range(_CHARACTERS_PER_TOKEN, len(text), _CHARACTERS_PER_TOKEN)
    units = len(list(division.pieces(text, token_ends, sections)))
    if division.splitter.breaks_at_calls and division.section != "reasoning":
        units += len(document.tool_calls)
    return units


def _model_shape(run: Run) -> _ModelShape:
    """Read the shape from the model's configuration, or else from the study's `estimate`."""
    spec = ModelSpec.of(run.capture.settings.model)
    try:
        info = load_model(replace(spec, remote=False)).info
    except PscError as error:
        stated = run.study.estimate
        if stated.keys() != {"layers", "d_model"}:
            raise
        kit.note(f"{kit.first_line(error)}\nUsing the shape that the study states.")
        return _ModelShape(stated["layers"], stated["d_model"], spec.dtype)
    return _ModelShape(info.layers, info.d_model, info.dtype)
