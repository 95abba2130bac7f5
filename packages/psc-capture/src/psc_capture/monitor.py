"""A forecast at each boundary while a user's own transformers model generates."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from tokenizers.decoders import DecodeStream

from psc_capture.model.hosted.traces import stream_of
from psc_capture.model.structure import find_blocks
from psc_core import Document, Forecast, ModelSpec, PscError, kit, load_forecast, load_model

_OPENING = 32
"""The last tokens of a prompt, which show whether it has opened the reasoning."""


@dataclass(frozen=True)
class Reading:
    """The forecast at one boundary."""

    written: int
    """How many tokens of the response come before the unit."""
    section: str
    forecast: float | dict[str, float]


@dataclass
class _Row:
    draft: kit.Draft
    stream: DecodeStream
    text: str = ""
    ends: list[int] = field(default_factory=list)
    over: bool = False


class Monitor:
    """Open it around one `generate`, and pass it among the `stopping_criteria`.

    It reads the passes that generating makes anyway. A unit shows by its first character that it
    has begun, so a stopped row holds that too. `name` is the model as psc knows it, by default
    where it was loaded from.
    """

    def __init__(
        self,
        forecast: Forecast | str | os.PathLike[str],
        model: Any,
        tokenizer: Any,
        *,
        stop_above: float | None = None,
        name: str | ModelSpec | None = None,
    ) -> None:
        self._forecast = forecast if isinstance(forecast, Forecast) else load_forecast(forecast)
        header, self._tokenizer, self._limit = self._forecast.header, tokenizer, stop_above
        if name is None and getattr(model, "peft_config", None):
            raise PscError("This model has an adapter. Give the adapter's folder as `name`.")
        commit = getattr(model.config, "_commit_hash", None)
        known = load_model(name or ModelSpec(name=model.name_or_path, revision=commit))
        self._forecast.require_use(known.info, header.division, stop_above)
        self._markers = known.render(Document(prompt="."), header.division.markers).markers
        self._blocks = model.get_submodule(find_blocks(model, header.model.layers))
        given = model.generation_config.eos_token_id
        self._ends = {*(given if isinstance(given, list) else [given]), tokenizer.eos_token_id}
        self._hooks = ExitStack()
        self._start()

    def _start(self) -> None:
        self.readings: list[list[Reading]] = []
        """For each row of the batch, its boundaries so far."""
        self.stopped: list[bool] = []
        """For each row, whether its last reading passed `stop_above`."""
        self._rows: list[_Row] = []
        self._streams: list[torch.Tensor] = []
        self._tokens: torch.Tensor | None = None
        self._steps = 0

    def __enter__(self) -> Self:
        self._start()
        if depth := kit.site_index(self._forecast.header.site) // 2:
            hook = self._blocks[depth - 1].register_forward_hook(lambda _, x, y: self._keep(y))
        else:
            hook = self._blocks[0].register_forward_pre_hook(lambda _, x: self._keep(x))
        self._hooks.enter_context(hook)
        return self

    def __exit__(self, *error: object) -> None:
        self._hooks.close()
        self._streams = []

    def _keep(self, output: Any) -> None:
        stream = stream_of(output)
        if stream.dim() != 3 or stream.shape[-1] != self._forecast.header.model.d_model:
            raise PscError("A monitor needs a model with one stream. Use `peek` for this one.")
        self._streams.append(stream[:, -1].detach().to("cpu", copy=True))

    def __call__(self, input_ids: torch.Tensor, scores: Any = None, **others: Any) -> torch.Tensor:
        before, self._tokens = self._tokens, input_ids
        if before is None:
            self._begin(input_ids[:, :-1].tolist())
        self._steps += 1
        follows = before is None or before.equal(input_ids[:, :-1])
        if (
            not follows
            or len(self._streams) != self._steps
            or len(self._streams[-1]) != len(input_ids)
        ):
            raise PscError(
                "A monitor must be opened with `with`, around one generate that adds one token to "
                "each row at each step. So it cannot follow beams or an assistant model."
            )
        for index, token in enumerate(input_ids[:, -1].tolist()):
            row = self._rows[index]
            row.over = row.over or self.stopped[index] or token in self._ends
            if not row.over:
                self._add(index, token)
        return torch.tensor(self.stopped, device=input_ids.device)

    def _begin(self, prompts: list[list[int]]) -> None:
        self._streams = self._streams[-1:]  # A prompt may be read in several passes.
        for prompt in prompts:
            opening = self._tokenizer.decode(prompt[-_OPENING:])
            draft = kit.Draft(opening, self._forecast.header.division, self._markers)
            self._rows.append(_Row(draft, DecodeStream(skip_special_tokens=False)))
        self.readings, self.stopped = [[] for _ in prompts], [False] * len(prompts)

    def _add(self, index: int, token: int) -> None:
        row, readings = self._rows[index], self.readings[index]
        try:
            text = row.stream.step(self._tokenizer.backend_tokenizer, token) or ""
        except Exception:  # With byte fallback, a stray byte changes text that was already given.
            row.stream, text = DecodeStream(skip_special_tokens=False), "\ufffd"
        row.text += text
        row.ends.append(len(row.text) + (not text))  # Part of a character has begun it.
        for piece in list(row.draft.pieces(row.text, row.ends))[len(readings) :]:
            written = kit.tokens_before(piece, row.ends)
            [value] = self._forecast.read(self._streams[written][index, None].float().numpy())
            readings.append(Reading(written, piece.section, value))
            if isinstance(value, float) and self._limit is not None and value > self._limit:
                self.stopped[index] = True
                break
