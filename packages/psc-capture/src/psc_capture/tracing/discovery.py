"""Finds a model's `Layout` by watching one pass. No module is known by its name."""

from __future__ import annotations

from itertools import combinations, pairwise
from typing import Any, TypedDict

import torch

from psc_capture.tracing.layout import Head, Layout, Scaled, stream_of
from psc_capture.tracing.passes import read_streams
from psc_capture.tracing.tensors import distance, tolerance

# The size of the trial batch. No other axis of a stream has either size.
TRIAL_ROWS = 3
TRIAL_TOKENS = 11


class Hints(TypedDict):
    """What the model's modules and configuration suggest. Modules are given by their paths."""

    blocks: str
    entries: list[str]
    """The modules whose output may be the first block's input."""
    head: str | None
    logit_cap: float | None
    takes_logits_to_keep: bool


class Discovery(TypedDict):
    layout: Layout
    dtype: str
    width: int
    """How many values the stream has for one token."""


def discover(model: Any, hints: Hints, tokens: list[int]) -> Discovery | str:
    """The model's layout, or else in words why it has none. It takes `TRIAL_TOKENS` tokens."""
    blocks = list(model.get(hints["blocks"]))
    stream = _first_output(model, blocks[0], tokens)
    shape = list(stream.shape)
    if TRIAL_ROWS not in shape or TRIAL_TOKENS not in shape:
        return "its blocks do not return a value for each token of each text"
    recording = _Recording(model, hints, tokens, stream)
    if not recording.logits.isfinite().all():
        raise FloatingPointError("the logits are not finite")
    if not all(isinstance(recording.output(block.path), torch.Tensor) for block in blocks):
        return "its blocks do not each run once"

    layout: Layout = {
        "blocks": hints["blocks"],
        "axes": (shape.index(TRIAL_ROWS), shape.index(TRIAL_TOKENS)),
        "after_attention": _split_blocks(blocks, recording),
        "entry": _find_entry(model, hints, recording.input(blocks[0].path), recording),
        "head": _find_head(model, hints, recording),
        "takes_logits_to_keep": hints["takes_logits_to_keep"],
        "may_stop_early": False,
    }
    # A text's stream must not depend on what follows it, on padding, or on the other texts.
    last_site = [2 * len(blocks)]
    texts = [tokens, tokens[:5] + tokens[::-1], tokens[::-1]]
    alone = read_streams(model, layout, [tokens[:5]], [[4]], last_site)[0]
    *in_company, unrelated = read_streams(model, layout, texts, [[4]] * len(texts), last_site)
    allowed = tolerance(stream.dtype) * distance(alone, unrelated)
    if max(distance(alone, same_token) for same_token in in_company) > allowed:
        return "a token's stream depends on later tokens or on other texts"
    dtype = str(stream.dtype).removeprefix("torch.")
    return {"layout": layout, "dtype": dtype, "width": alone.shape[-1]}


def _first_output(model: Any, block: Any, tokens: list[int]) -> torch.Tensor:
    outputs = []
    with torch.no_grad():
        with model.trace(input_ids=torch.tensor([tokens] * TRIAL_ROWS), use_cache=False):
            outputs.append(stream_of(block.output))
    return outputs[0]


class _Recording:
    """The inputs and outputs, in one pass, of the blocks, their children and the hinted modules.

    `stream` is a sample of the stream, which shows the model's device and precision.
    """

    def __init__(self, model: Any, hints: Hints, tokens: list[int], stream: torch.Tensor) -> None:
        paths = [model.get(path).path for path in (*hints["entries"], hints["head"]) if path]
        for block in model.get(hints["blocks"]):
            paths += [block.path, *(child.path for child in block)]
        self._modules, self.logits = _record(model, paths, tokens, stream)
        self.order = list(self._modules.keys())
        """The paths of the modules that ran, in the order that they did."""
        self.rounding = 4 * torch.finfo(stream.dtype).eps
        """The relative error that a few operations in the model's precision can make."""

    def input(self, path: str) -> Any:
        return self._modules[path].input

    def further_inputs(self, path: str) -> list[Any]:
        """A module's arguments after its first."""
        positional, keywords = self._modules[path].inputs
        return [*positional, *keywords.values()][1:]

    def output(self, path: str) -> Any:
        """A module's output, or None if it did not run."""
        return stream_of(self._modules[path].output) if path in self.order else None


def _record(
    model: Any, paths: list[str], tokens: list[int], stream: torch.Tensor
) -> tuple[Any, torch.Tensor]:
    """nnsight's cache of these modules, and the logits."""
    # Some blocks go on to change their children's outputs, so each must be copied. Another device
    # or another precision forces that. MPS cannot convert to float64, even on the way to the CPU.
    if stream.device.type == "cpu" and stream.dtype == torch.float32:
        device, dtype = None, torch.float64
    else:
        device, dtype = torch.device("cpu"), torch.float32
    results = []
    with torch.no_grad():
        with model.trace(input_ids=torch.tensor([tokens]), use_cache=False) as tracer:
            results.append(tracer.cache(paths, device, dtype, include_inputs=True))
            results.append(model.output.logits.cpu().to(dtype))
    return results[0], results[1]


def _equals(value: Any, tensor: torch.Tensor) -> bool:
    return isinstance(value, torch.Tensor) and torch.equal(value.flatten(), tensor.flatten())


def _fit_factors(
    target: torch.Tensor, terms: list[Any], rounding: float, base: Any = 0
) -> list[float] | None:
    """Factors with which `base` plus the terms is the target, to within rounding, if any are."""
    for term in terms:
        if not isinstance(term, torch.Tensor) or term.numel() != target.numel():
            return None
    columns = torch.stack([term.flatten() for term in terms], 1).double()
    target = target.double()
    remainder = (target - base).flatten()
    magnitude = (target.abs() + abs(base)).flatten()
    fitted = torch.linalg.lstsq(columns, remainder[:, None], driver="gelsd").solution[:, 0]
    for factors in (torch.ones_like(fitted), fitted):  # Exact ones are preferred.
        allowed = rounding * (magnitude + (columns * factors).abs().sum(1)) + 1e-7
        fits = ((columns @ factors - remainder).abs() <= allowed).all()
        if fits and factors.abs().min() > 1e-4:
            return factors.tolist()
    return None


def _split_blocks(blocks: list[Any], recording: _Recording) -> list[list[Scaled]] | None:
    """For each block, the terms of the stream after its attention. None unless all have them."""
    for block, next_block in pairwise(blocks):
        if not _equals(recording.input(next_block.path), recording.output(block.path)):
            return None
    splits = []
    for block in blocks:
        terms = _split_block(block, recording)
        if terms is None:
            return None
        splits.append(terms)
    return splits


def _split_block(block: Any, recording: _Recording) -> list[Scaled] | None:
    """The terms of the stream after a block's attention, or whatever else mixes its tokens."""
    before, after = recording.input(block.path), recording.output(block.path)
    if not isinstance(before, torch.Tensor) or before.shape != after.shape or before.dim() != 3:
        return None
    child_paths = {child.path for child in block}
    children = [
        path
        for path in recording.order
        if path in child_paths and isinstance(recording.output(path), torch.Tensor)
    ]
    terms = _terms_added_by_block(before, after, children, recording)
    return terms or _terms_added_by_children(before, after, children, recording)


def _terms_added_by_block(
    before: torch.Tensor, after: torch.Tensor, children: list[str], recording: _Recording
) -> list[Scaled] | None:
    """The usual case, in which a block adds two or three children's outputs to its input.

    In Gemma those are the norms that follow attention and the MLP. Falcon-H1 has two mixers.
    """
    for added in (*combinations(children, 2), *combinations(children, 3)):
        outputs = [recording.output(path) for path in added]
        factors = _fit_factors(after, outputs, recording.rounding, base=before)
        if not factors:
            continue
        terms: list[Scaled] = [{"path": "", "factor": 1.0}]
        partial_sum = before
        for index, path in enumerate(added[:-1]):
            terms.append({"path": _name_in_block(path), "factor": factors[index]})
            partial_sum = partial_sum + factors[index] * outputs[index].view(before.shape)
            # Of three terms, attention ends with the partial sum that some child reads.
            if len(added) == 2 or _is_read_by_any(partial_sum, children, recording):
                return terms
    return None


def _is_read_by_any(stream: torch.Tensor, paths: list[str], recording: _Recording) -> bool:
    rounding = 4 * recording.rounding
    return any(_fit_factors(stream, [recording.input(path)], rounding) == [1] for path in paths)


def _terms_added_by_children(
    before: torch.Tensor, after: torch.Tensor, children: list[str], recording: _Recording
) -> list[Scaled] | None:
    """BLOOM's case, in which attention and MLP are each handed the stream, and add it."""

    def is_handed(path: str, stream: torch.Tensor) -> bool:
        return any(_equals(argument, stream) for argument in recording.further_inputs(path))

    for attention, mlp in combinations(children, 2):
        if (
            _equals(recording.output(mlp), after)
            and is_handed(mlp, recording.output(attention))
            and is_handed(attention, before)
        ):
            return [{"path": _name_in_block(attention), "factor": 1.0}]
    return None


def _name_in_block(path: str) -> str:
    return path.rpartition(".")[2]


def _find_entry(model: Any, hints: Hints, stream: Any, recording: _Recording) -> Scaled | None:
    for path in hints["entries"]:
        output = recording.output(model.get(path).path)
        if not isinstance(output, torch.Tensor) or output.shape != stream.shape:
            continue
        factors = _fit_factors(stream, [output], recording.rounding)
        if factors:
            return {"path": path, "factor": factors[0]}
    return None


def _find_head(model: Any, hints: Hints, recording: _Recording) -> Head | None:
    path, cap = hints["head"], hints["logit_cap"]
    if not path:
        return None
    output = recording.output(model.get(path).path)
    if not isinstance(output, torch.Tensor):
        return None
    if cap:
        capped = cap * (output / cap).tanh()
        if _fit_factors(recording.logits, [capped], recording.rounding) == [1]:
            return {"path": path, "factor": 1.0, "cap": cap}
    factors = _fit_factors(recording.logits, [output], recording.rounding)
    if not factors:
        return None
    return {"path": path, "factor": factors[0], "cap": None}
