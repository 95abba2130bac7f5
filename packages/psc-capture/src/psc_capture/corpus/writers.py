"""Who answers a list of prompts: a model that psc runs, or an OpenAI-compatible server."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from psc_capture.model.identity import model_content, model_settings, pinned
from psc_capture.stages import Generate, WritePrompts
from psc_core import Division, Document, ModelSpec, PscError, Request, Sampling, load_model
from psc_core.kit import (
    REASONING_FIELDS,
    ChatApi,
    Row,
    divide,
    encodable,
    first_line,
    note,
    prompt_tokens,
    report_progress,
)

_RETRIES, _TIMEOUT = 5, 600


@dataclass(frozen=True)
class LocalWriter:
    spec: ModelSpec
    sampling: Sampling

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": model_settings(load_model(self.spec).info)}

    @property
    def content(self) -> dict[str, Any]:
        return model_content(load_model(self.spec).info)

    def fault(self, prompt: Document) -> str | None:
        model, answered = load_model(self.spec), prompt.model_copy(update={"completion": "A"})
        found = divide(
            model, answered, Division(section="all" if hasattr(model, "render") else "answer")
        )
        return "is too long for the model" if found.too_long else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's `completion`, `finished` and token ids. Each starts with `opening`."""
        model = load_model(self.spec)
        given = model.tokenize(opening)
        tokens = [prompt_tokens(model, prompt) for prompt in prompts]
        requests = [
            Request(start + given, seed, written=len(given))
            for start, seed in zip(tokens, seeds, strict=True)
        ]
        return [
            {
                "completion": one.text,
                "finished": one.finished,
                "prompt_ids": start,
                "completion_ids": given + one.tokens,
            }
            for start, one in zip(tokens, model.generate(requests, self.sampling), strict=True)
        ]


@dataclass(frozen=True)
class ServerWriter:
    model: str
    sampling: Sampling
    api_base: str
    concurrency: int
    api: ChatApi

    @property
    def settings(self) -> dict[str, Any]:
        # Not the address: it can hold a secret, and a cluster job gets a new one when it restarts.
        return {"model": {"name": self.model, "served": True}}

    @property
    def content(self) -> dict[str, Any]:
        return {}

    def fault(self, prompt: Document) -> str | None:
        """Whether it is too long, only the server knows."""
        return "is templated, and the server would template it again" if prompt.templated else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's texts, and its ids if the server has them. The API takes no `opening`."""
        import openai

        client = openai.OpenAI(
            base_url=self.api_base,
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
        )

        def ask(prompt: Document, seed: int) -> Row:
            options = dict(prompt.template_options)
            reply = self.api.complete(
                client,
                list(map(_as_sent, prompt.messages)),
                max_tokens=self.sampling.max_new_tokens,
                temperature=self.sampling.temperature,
                seed=seed % 2**31,
                tools=options.pop("tools", None),
                # These are vLLM's.
                chat_template_kwargs=options or None,
                top_k=self.sampling.top_k,
                return_token_ids=True,
            )
            if not getattr(reply, "choices", None):
                raise PscError("The server at --api-base did not answer with a chat completion.")
            choice = reply.choices[0]
            thoughts = (getattr(choice.message, key, None) for key in REASONING_FIELDS)
            thought = next((text for text in thoughts if isinstance(text, str)), "")
            texts = {"completion": choice.message.content or "", "reasoning": thought}
            clean = {key: encodable(text) for key, text in texts.items()}
            mended.append(clean != texts)
            ids = {
                "prompt_ids": getattr(reply, "prompt_token_ids", None),
                "completion_ids": getattr(choice, "token_ids", None),
            }
            return (
                clean
                | (ids if all(ids.values()) else {})
                | {"finished": choice.finish_reason in ("stop", "tool_calls")}
            )

        def ask_or_pass(prompt: Document, seed: int) -> Row:
            """One prompt that the server will never take must not hold up all the others."""
            try:
                return ask(prompt, seed)
            except openai.BadRequestError as error:
                refusals.append(error)
                return {"completion": "", "finished": False}

        rows, mended = [], list[bool]()
        refusals: list[openai.OpenAIError] = []
        try:
            with client, ThreadPoolExecutor(self.concurrency) as pool:
                self.api.warn_of_shutdown(client)
                for row in pool.map(ask_or_pass, prompts, seeds):
                    rows.append(row)
                    report_progress(len(rows) / len(prompts))
            if len(refusals) == len(rows):
                raise refusals[0]
        except openai.OpenAIError as error:
            raise PscError(
                f"The server at --api-base failed: {first_line(error)}\n"
                "Check it and OPENAI_API_KEY, then run again. Finished parts are kept."
            ) from error
        if refusals:
            note(f"{len(refusals)} refused prompts have empty responses: {first_line(refusals[0])}")
        if any(mended):
            note(f"{sum(mended)} responses held half of a character, which is now U+FFFD.")
        return rows


def _as_sent(message: Row) -> Any:
    """The API takes a tool call's arguments as JSON."""
    sent = deepcopy(message)
    for call in sent.get("tool_calls") or ():
        if not isinstance((function := call.get("function", {})).get("arguments", ""), str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return sent


Writer = LocalWriter | ServerWriter


def choose_writer(stage: Generate | WritePrompts, sampling: Sampling) -> Writer:
    spec = ModelSpec.of(stage.model)
    if stage.api_base:
        return ServerWriter(
            spec.name, sampling, stage.api_base, stage.concurrency, ChatApi(spec.name)
        )
    return LocalWriter(pinned(spec, load_model(spec).info) if stage.workers.ray else spec, sampling)
