"""psc-core's `Generator`, on the chat endpoint of any OpenAI-compatible server."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from psc_capture.backends.server import connection
from psc_core import Ability, Document, Generation, Generator, PscError, Request, Sampling, Server
from psc_core.internal import (
    REASONING_FIELDS,
    ChatError,
    Row,
    encodable,
    ends_in_reasoning,
    is_cut_off,
    read_message,
    report_progress,
    tool_definitions,
    without_api_key,
)
from psc_core.kit import Markers, find_sections, note


@dataclass(frozen=True)
class ChatGeneration(Generation):
    """What a server wrote. Its token ids are empty unless it returns them."""

    reasoning: str = ""
    """The reasoning, if the server keeps that apart from the `text`."""
    tool_calls: list[Row] = field(default_factory=list)
    """The calls that follow the `text`, as `Document.tool_calls` holds them."""
    prompt_tokens: list[int] = field(default_factory=list)
    refusal: str | None = None
    """Why the server would not take the prompt, if it would not."""


class ChatGenerator(Generator):
    """Asks for chat completions, `concurrency` at a time.

    `control` is a prompt that any working server answers. It tells a bad prompt from a bad setting.
    """

    abilities = frozenset({Ability.CONVERSATIONS})

    def __init__(self, model: str, server: Server, control: Document) -> None:
        self.model = model
        self._api = connection.api_of(model, server.api_base)
        self._concurrency = server.concurrency
        self._control = control

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[ChatGeneration]:
        self.require_abilities(requests, sampling)
        generations = []
        ask = partial(self._ask_or_record_refusal, sampling=sampling)
        with connection.connected(self._api), ThreadPoolExecutor(self._concurrency) as pool:
            for generation in pool.map(ask, requests):
                generations.append(generation)
                report_progress(len(generations) / len(requests))
            # A fault of the key or the settings refuses every prompt from some point on.
            if generations and generations[-1].refusal:
                self._ask(self._known_to_work(requests, generations), sampling)
        return _without_surrogates(generations)

    def _known_to_work(
        self, requests: Sequence[Request], generations: list[ChatGeneration]
    ) -> Request:
        """A request that the server has answered, or else the control."""
        for request, generation in zip(requests, generations, strict=True):
            if not generation.refusal:
                return request
        return replace(requests[0], conversation=self._control)

    def _ask_or_record_refusal(self, request: Request, sampling: Sampling) -> ChatGeneration:
        """Record a refusal, so that one prompt which is never taken does not hold up the others."""
        try:
            return self._ask(request, sampling)
        except ChatError as error:
            if error.status not in connection.REFUSING_STATUSES:
                raise
            return _refused(encodable(error.server_message))

    def _ask(self, request: Request, sampling: Sampling) -> ChatGeneration:
        conversation = request.conversation
        assert conversation is not None  # `require_abilities` has refused any other request.
        sampling = replace(sampling, max_new_tokens=request.token_limit(sampling))
        template_options = dict(conversation.template_options)
        tools = template_options.pop("tools", None)
        needed = connection.needed_parameters(sampling)
        if template_options:
            needed["Leave --template-option out"] = ["chat_template_kwargs"]
        reply = self._api.complete(
            [_as_sent(message) for message in conversation.messages],
            needed,
            **connection.sampling_parameters(sampling),
            seed=request.seed % connection.SEEDS,
            tools=tool_definitions(tools) if tools else None,
            chat_template_kwargs=template_options or None,
            return_token_ids=True,
        )
        return _generation_of(reply, sampling.max_new_tokens)


def _as_sent(message: Row) -> Any:
    """A message as the API takes it, which is with a tool call's arguments as JSON."""
    sent = deepcopy(message)
    for call in sent.get("tool_calls") or ():
        function = call.get("function", {})
        if not isinstance(function.get("arguments", ""), str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return sent


def _generation_of(reply: Any, token_limit: int) -> ChatGeneration:
    """Read a chat completion. openai's client does not check which fields a reply has."""
    choices = getattr(reply, "choices", None)
    if not choices or choices[0].message is None:
        error = getattr(reply, "error", None)
        reason = f": {without_api_key(str(error)):.300}" if error else "."
        raise PscError(f"The server at --api-base did not answer with a chat completion{reason}")
    choice = choices[0]
    message = _read_reply(choice.message)
    text = message["content"]
    reasoning = message.get("reasoning_content", "")
    calls = message.get("tool_calls", [])
    if choice.finish_reason == "content_filter" and not (text or reasoning or calls):
        return _refused("The server's content filter withheld the response.")

    was_cut_off = not choice.finish_reason or is_cut_off({"finish_reason": choice.finish_reason})
    # Some servers give `tool_calls` as the reason even where the limit has cut a call short.
    tokens_written = getattr(getattr(reply, "usage", None), "completion_tokens", None) or 0
    if calls and tokens_written >= token_limit:
        was_cut_off = True
    is_still_reasoning = not reasoning and ends_in_reasoning(find_sections(text, 0, Markers()))
    return ChatGeneration(
        text=text,
        tokens=getattr(choice, "token_ids", None) or [],
        finished=not (was_cut_off or is_still_reasoning),
        reasoning=reasoning,
        tool_calls=calls,
        prompt_tokens=getattr(reply, "prompt_token_ids", None) or [],
    )


def _read_reply(message: Any) -> Row:
    """The answer and the reasoning, each just as the server gave it, and the calls."""
    given = message.model_dump(warnings=False)
    names = "content", "refusal", "tool_calls", "function_call", *REASONING_FIELDS
    fields = {name: given.get(name) for name in names}
    try:
        return read_message(fields | {"role": "assistant"}, cut_off=True)[-1]
    except ValueError as error:
        raise PscError(f"A reply of the server at --api-base {error}.") from None


def _refused(reason: str) -> ChatGeneration:
    return ChatGeneration(text="", tokens=[], finished=False, refusal=reason)


def _without_surrogates(generations: list[ChatGeneration]) -> list[ChatGeneration]:
    """The generations with any lone surrogate replaced, since a table cannot hold one."""
    mended = [
        replace(
            given,
            text=encodable(given.text),
            reasoning=encodable(given.reasoning),
            tool_calls=json.loads(encodable(json.dumps(given.tool_calls, ensure_ascii=False))),
        )
        for given in generations
    ]
    changed = sum(new != old for new, old in zip(mended, generations, strict=True))
    if changed:
        note(f"{changed} responses held half of a character, which is now U+FFFD.")
    return mended
