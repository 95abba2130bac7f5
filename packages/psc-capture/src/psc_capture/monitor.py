"""A forecast at each boundary while a user's own transformers model generates."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch

from psc_capture.backends.structure import find_blocks
from psc_capture.model.comparison import require_weights_of
from psc_capture.model.generation_config import end_tokens
from psc_capture.model.source import Source
from psc_capture.tracing.layout import stream_of
from psc_core import (
    Forecast,
    ModelSpec,
    PscError,
    internal,
    kit,
    load_forecast,
    load_model,
)

_PROMPT_TAIL = 32
"""So many of a prompt's last tokens show whether it has opened the reasoning."""


@dataclass(frozen=True)
class Reading:
    """The forecast at one boundary."""

    written: int
    """How many tokens of the response come before the unit."""
    section: str
    forecast: float | dict[str, float]
    """It draws on the response's earlier boundaries too, if the forecast pools them."""
    flagged: bool | None = None
    """Whether the forecast is above its threshold. None if it has no threshold."""


@dataclass
class _Response:
    """What one row of the batch has written so far."""

    draft: internal.Draft
    written: internal.TokenText
    follower: internal.Follower
    is_over: bool = False


class Monitor:
    """Reads a forecast at each boundary of transformers' `generate`, as a stopping criterion.

    Open it around one `generate`, and pass it among the `stopping_criteria`. It reads the passes
    that generating makes anyway. A row is stopped above `stop_above`, and with `stop_on_alarm`
    above the forecast's own threshold. A unit shows by its first character that it has begun, so a
    stopped row holds that too. `name` is the model as psc knows it, by default where it was loaded
    from. Without it, a model from the hub must have the weights of the forecast's commit.
    """

    def __init__(
        self,
        forecast: Forecast | str | os.PathLike[str],
        model: Any,
        tokenizer: Any,
        *,
        stop_above: float | None = None,
        stop_on_alarm: bool = False,
        name: str | ModelSpec | None = None,
    ) -> None:
        self._forecast = forecast if isinstance(forecast, Forecast) else load_forecast(forecast)
        self._tokenizer = tokenizer
        self._stop_above = stop_above
        self._stop_on_alarm = stop_on_alarm
        if stop_on_alarm:
            self._forecast.require_threshold()
        header = self._forecast.header
        self.chat_template = header.model.chat_template
        """The template to render prompts with. None stands for the tokeniser's own."""
        studied = load_model(
            ModelSpec.of(name or _spec_of(model)).with_template(self.chat_template)
        )
        self._forecast.require_use(studied.info, header.division, stop_above)
        self._rendering = studied.render_any_prompt(header.division.markers)
        blocks = find_blocks(model, header.model.layers)
        if blocks is None:
            raise PscError(f"This model does not have the forecast's {header.model.layers} layers.")
        if not name and not _is_revision_known(model):
            require_weights_of(Source(model.name_or_path, studied.info.revision), model, blocks)
        self._blocks = model.get_submodule(blocks)
        self._end_tokens = {*end_tokens(model.generation_config), tokenizer.eos_token_id}
        self._hooks = ExitStack()
        self._reset()

    def _reset(self) -> None:
        self.readings: list[list[Reading]] = []
        """For each row of the batch, its boundaries so far."""
        self.stopped: list[bool] = []
        """For each row, whether its last reading has stopped it."""
        self._responses: list[_Response] = []
        self._streams: list[torch.Tensor] = []
        """For each pass, `[rows, d_model]` at its last token."""
        self._previous_ids: torch.Tensor | None = None
        self._steps = 0

    def __enter__(self) -> Self:
        self._reset()
        depth = kit.site_index(self._forecast.header.site) // 2
        if depth == 0:
            hook = self._blocks[0].register_forward_pre_hook(
                lambda block, inputs: self._keep_stream(inputs)
            )
        else:
            hook = self._blocks[depth - 1].register_forward_hook(
                lambda block, inputs, output: self._keep_stream(output)
            )
        self._hooks.enter_context(hook)
        return self

    def __exit__(self, *error: object) -> None:
        self._hooks.close()
        self._streams = []

    def _keep_stream(self, values: Any) -> None:
        stream = stream_of(values)
        if stream.dim() != 3 or stream.shape[-1] != self._forecast.header.model.d_model:
            raise PscError("A monitor needs a model with one stream. Use `peek` for this one.")
        self._streams.append(stream[:, -1].detach().to("cpu", copy=True))

    def __call__(self, input_ids: torch.Tensor, scores: Any = None, **others: Any) -> torch.Tensor:
        """Take the token that each row has just got. Returns which rows must stop."""
        if self._previous_ids is None:
            self._begin(input_ids[:, :-1].tolist())
        self._steps += 1
        self._require_single_step(input_ids)
        self._previous_ids = input_ids
        for row, token in enumerate(input_ids[:, -1].tolist()):
            response = self._responses[row]
            if self.stopped[row] or token in self._end_tokens:
                response.is_over = True
            if not response.is_over:
                response.written.add(token)
                self._read_new_boundaries(row)
        return torch.tensor(self.stopped, device=input_ids.device)

    def _require_single_step(self, input_ids: torch.Tensor) -> None:
        adds_one_token = self._previous_ids is None or self._previous_ids.equal(input_ids[:, :-1])
        one_pass_a_step = len(self._streams) == self._steps
        if not (adds_one_token and one_pass_a_step and len(self._streams[-1]) == len(input_ids)):
            raise PscError(
                "A monitor must be opened with `with`, around one generate that adds one token to "
                "each row at each step. So it cannot follow beams or an assistant model."
            )

    def _begin(self, prompts: list[list[int]]) -> None:
        self._streams = self._streams[-1:]  # A prompt may be read in several passes.
        division = self._forecast.header.division
        # A store finds the usual markers even where the template names none.
        markers = self._rendering.markers or kit.Markers()
        call_format = self._rendering.call_format
        for prompt in prompts:
            prompt_tail = self._tokenizer.decode(prompt[-_PROMPT_TAIL:])
            draft = internal.Draft(prompt_tail, division, markers, call_format)
            written = internal.TokenText(self._detokenize)
            self._responses.append(_Response(draft, written, internal.Follower(self._forecast)))
            self.readings.append([])
            self.stopped.append(False)

    def _detokenize(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)

    def _read_new_boundaries(self, row: int) -> None:
        response, readings = self._responses[row], self.readings[row]
        ends = response.written.stored_ends()
        units = list(response.draft.pieces(response.written.complete_text, ends))
        for unit in units[len(readings) :]:
            written = internal.tokens_before(unit, ends)
            [value] = response.follower.extend(self._streams[written][row, None].float().numpy())
            flagged = self._forecast.is_alarm(value)
            readings.append(Reading(written, unit.section, value, flagged))
            if self._passes_limit(value) or (self._stop_on_alarm and flagged):
                self.stopped[row] = True
                break

    def _passes_limit(self, value: float | dict[str, float]) -> bool:
        if self._stop_above is None or not isinstance(value, float):
            return False
        return value > self._stop_above


def _spec_of(model: Any) -> ModelSpec:
    """Where transformers has loaded a model from."""
    if getattr(model, "peft_config", None):
        raise PscError("This model has an adapter. Give the adapter's folder as `name`.")
    return ModelSpec(name=model.name_or_path, revision=_recorded_commit(model))


def _recorded_commit(model: Any) -> str | None:
    """The commit that a model was loaded from, which only older versions of transformers keep."""
    return getattr(model.config, "_commit_hash", None)


def _is_revision_known(model: Any) -> bool:
    return os.path.isdir(model.name_or_path) or _recorded_commit(model) is not None
