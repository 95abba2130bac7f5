"""Has an OpenAI-compatible server answer prompts, sampling as a local run would."""

import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from psc_core import Document, PscError, Sampling
from psc_core.kit import (
    REASONING_FIELDS,
    ChatApi,
    ChatError,
    Markers,
    Row,
    encodable,
    ends_in_reasoning,
    find_sections,
    is_cut_off,
    note,
    read_message,
    report_progress,
    without_api_key,
)

RETRIES = 5
TIMEOUT_SECONDS = 600
_REFUSING_STATUSES = (400, 403, 413, 422)
"""Those with which servers refuse one prompt, such as for its length or by a filter."""
_SAMPLERS = ["penalties", "temperature", "top_k", "top_p", "min_p"]
"""transformers' order, for llama.cpp, which by itself applies the temperature last."""
_WHOLE_TEXT = 2**20
"""How far back llama.cpp's repetition penalty looks. By itself it sees 64 tokens."""


@dataclass(frozen=True)
class ServerWriter:
    model: str
    sampling: Sampling
    concurrency: int
    api: ChatApi
    control: Document
    """A prompt that any working server answers. It tells a bad prompt from a bad setting."""

    @property
    def settings(self) -> dict[str, Any]:
        # Not the address: it can hold a secret, and a cluster job gets a new one when it restarts.
        return {"model": {"name": self.model, "served": True}}

    @property
    def content(self) -> dict[str, Any]:
        return {}

    def fault(self, prompt: Document) -> str | None:
        """Why this prompt cannot be sent. Whether it is too long, only the server knows."""
        return "is templated, and the server would template it again" if prompt.templated else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's texts, and its ids if the server has them. The API takes no `opening`."""
        rows = []
        try:
            with self.api.connected(), ThreadPoolExecutor(self.concurrency) as pool:
                for row in pool.map(self._ask_or_pass, prompts, seeds):
                    rows.append(row)
                    report_progress(len(rows) / len(prompts))
                # A fault of the key or the settings refuses every prompt from some point on.
                if rows[-1].get("server_error"):
                    self._ask(self._answerable(prompts, rows), seeds[0])
        except ChatError as error:
            raise PscError(
                f"The server at --api-base failed: {encodable(error.server_message)}\n"
                "Check it, -m and OPENAI_API_KEY, then run again. Finished parts are kept."
            ) from error
        return _mended(rows)

    def _answerable(self, prompts: list[Document], rows: list[Row]) -> Document:
        for prompt, row in zip(prompts, rows, strict=True):
            if not row.get("server_error"):
                return prompt
        return self.control

    def _ask_or_pass(self, prompt: Document, seed: int) -> Row:
        """One prompt that the server will never take must not hold up all the others."""
        try:
            return self._ask(prompt, seed)
        except ChatError as error:
            if error.status not in _REFUSING_STATUSES:
                raise
            return _refused(encodable(error.server_message))

    def _ask(self, prompt: Document, seed: int) -> Row:
        options = dict(prompt.template_options)
        tools = options.pop("tools", None)
        needed = _needed(self.sampling)
        if options:
            needed["Leave --template-option out"] = ["chat_template_kwargs"]
        reply = self.api.complete(
            list(map(_as_sent, prompt.messages)),
            needed,
            **_sampling_parameters(self.sampling),
            seed=seed % 2**31,
            tools=tools,
            chat_template_kwargs=options or None,
            return_token_ids=True,
        )
        return _row_of(reply)


def _sampling_parameters(sampling: Sampling) -> dict[str, Any]:
    """Every setting, neutral ones too: a server fills any gap with a default of its own."""
    parameters = sampling.distribution | {
        "max_tokens": sampling.max_new_tokens,
        "top_k": sampling.top_k or -1,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repeat_penalty": sampling.repetition_penalty,
        "samplers": _SAMPLERS,
    }
    if sampling.repetition_penalty != 1:
        parameters["repeat_last_n"] = _WHOLE_TEXT
    return parameters


def _needed(sampling: Sampling) -> dict[str, list[str]]:
    """The parameters without which the server would sample otherwise, as `ChatApi` takes them."""
    needed = {}
    for name, neutral in Sampling.NEUTRAL.items():
        is_idle = sampling.temperature == 0 and name in Sampling.TRUNCATIONS
        if sampling.distribution[name] != neutral and not is_idle:
            spellings = [name, "repeat_penalty"] if name == "repetition_penalty" else [name]
            needed[f"To go without it, use --{name.replace('_', '-')} {neutral}"] = spellings
    return needed


def _as_sent(message: Row) -> Any:
    """The API takes a tool call's arguments as JSON."""
    sent = deepcopy(message)
    for call in sent.get("tool_calls") or ():
        function = call.get("function", {})
        if not isinstance(function.get("arguments", ""), str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return sent


def _row_of(reply: Any) -> Row:
    choices = getattr(reply, "choices", None)
    if not choices or choices[0].message is None:
        said = getattr(reply, "error", None)
        reason = f": {without_api_key(str(said)):.300}" if said else "."
        raise PscError(f"The server at --api-base did not answer with a chat completion{reason}")
    choice = choices[0]
    completion, reasoning = _texts_of(choice.message)
    if choice.finish_reason == "content_filter" and not (completion or reasoning):
        return _refused("The server's content filter withheld the response.")
    finished = bool(choice.finish_reason) and not is_cut_off(
        {"finish_reason": choice.finish_reason}
    )
    if not reasoning and ends_in_reasoning(find_sections(completion, 0, Markers())):
        finished = False
    row: Row = {"completion": completion, "reasoning": reasoning, "finished": finished}
    prompt_ids = getattr(reply, "prompt_token_ids", None)
    completion_ids = getattr(choice, "token_ids", None)
    if prompt_ids and completion_ids:
        row |= {"prompt_ids": prompt_ids, "completion_ids": completion_ids}
    return row


def _texts_of(message: Any) -> tuple[str, str]:
    """The answer and the reasoning, each just as the server gave it."""
    given = message.model_dump(warnings=False)
    fields = {key: given.get(key) for key in ("content", "refusal", *REASONING_FIELDS)}
    try:
        read = read_message(fields | {"role": "assistant"}, cut_off=True)[-1]
    except ValueError as error:
        raise PscError(f"A reply of the server at --api-base {error}.") from None
    return read["content"], read.get("reasoning_content", "")


def _refused(message: str) -> Row:
    return {"completion": "", "finished": False, "server_error": message}


def _mended(rows: list[Row]) -> list[Row]:
    """The rows with any lone surrogate replaced, since a table cannot hold one."""
    mended = []
    for row in rows:
        texts = {key: encodable(row[key]) for key in ("completion", "reasoning") if key in row}
        mended.append(row | texts)
    changed = sum(new != old for new, old in zip(mended, rows, strict=True))
    if changed:
        note(f"{changed} responses held half of a character, which is now U+FFFD.")
    return mended
