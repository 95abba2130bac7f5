"""Who answers a list of prompts, and how they sample: a model that psc runs, or a server."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from psc_capture.backends.identity import model_content, model_settings
from psc_capture.backends.server.chat import ChatGeneration, ChatGenerator
from psc_capture.backends.server.session import Refusal
from psc_core import (
    Division,
    Document,
    Generation,
    ModelSpec,
    Request,
    Sampling,
    Server,
    load_model,
)
from psc_core.internal import Row, ends_in_reasoning
from psc_core.kit import find_sections

if TYPE_CHECKING:
    from psc_capture.backends.server.model import ServedModel


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The answer to one prompt, by the names of a corpus's columns."""

    completion: str
    finished: bool
    reasoning: str | None = None
    tool_calls: str | None = None
    """As JSON. Only a chat endpoint gives calls apart from the `completion`."""
    prompt_ids: list[int] | None = None
    completion_ids: list[int] | None = None
    server_error: str | None = None

    def columns(self) -> Row:
        """The columns that it has a value for."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Writer(ABC):
    """A generator with its sampling. It can be pickled, to be sent to a worker."""

    sampling: Sampling

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What an output records of the model among its settings."""

    @property
    def content(self) -> dict[str, Any]:
        """The hashes that an output records of the model's files."""
        return {}

    @abstractmethod
    def fault(self, prompt: Document) -> str | None:
        """Why this prompt cannot be answered, in words that follow "the prompt", or None."""

    @abstractmethod
    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Answer]:
        """Answer each prompt. An answer starts with `opening`, if the generator can be made to."""


@dataclass(frozen=True)
class LocalWriter(Writer):
    """Applies the model's chat template, and has the model that psc runs continue the tokens."""

    spec: ModelSpec

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": model_settings(load_model(self.spec).info)}

    @property
    def content(self) -> dict[str, Any]:
        return model_content(load_model(self.spec).info)

    def fault(self, prompt: Document) -> str | None:
        model = load_model(self.spec)
        tokenized = model.tokenize_document(_with_short_answer(prompt), Division(section="all"))
        model.require_vocabulary(tokenized.tokens)
        return "is too long for the model" if tokenized.too_long else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Answer]:
        model = load_model(self.spec)
        opening_ids = model.tokenize(opening)
        all_prompt_ids = [model.tokenize_prompt(prompt) for prompt in prompts]
        requests = [
            Request(prompt_ids + opening_ids, seed, written=len(opening_ids))
            for prompt_ids, seed in zip(all_prompt_ids, seeds, strict=True)
        ]
        generations = self._generate(requests)

        markers = model.render(_with_short_answer(prompts[0])).markers
        answers = []
        for prompt_ids, generation in zip(all_prompt_ids, generations, strict=True):
            if isinstance(generation, Refusal):
                answers.append(_refused(generation.reason))
                continue
            finished = generation.finished
            if finished and markers:
                prompt_text = model.detokenize(prompt_ids)
                sections = find_sections(prompt_text + generation.text, len(prompt_text), markers)
                finished = not ends_in_reasoning(sections)
            answer = Answer(
                completion=generation.text,
                finished=finished,
                prompt_ids=prompt_ids,
                completion_ids=opening_ids + generation.tokens,
            )
            answers.append(answer)
        return answers

    def _generate(self, requests: list[Request]) -> Sequence[Generation | Refusal]:
        return load_model(self.spec).generate(requests, self.sampling)


@dataclass(frozen=True)
class CompletionsWriter(LocalWriter):
    """Has a server continue the tokens that a local run would."""

    server: Server

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the model, since a Ray worker opens its own."""
        return {"sampling": self.sampling, "spec": self.spec, "server": self.server}

    @cached_property
    def _model(self) -> "ServedModel":
        return cast("ServedModel", load_model(self.spec).on_server(self.server))

    @property
    def settings(self) -> dict[str, Any]:
        served = {"served": True, "endpoint": "completions"}
        return {"model": model_settings(self._model.info) | served}

    def fault(self, prompt: Document) -> str | None:
        # A prompt that is too long gets a row with the reason, as at the chat endpoint.
        self._model.tokenize_prompt(prompt)
        return None

    def _generate(self, requests: list[Request]) -> Sequence[Generation | Refusal]:
        return self._model.generator.generate_or_refuse(requests, self.sampling)


def _with_short_answer(prompt: Document) -> Document:
    return prompt.model_copy(update={"completion": "A"})


@dataclass(frozen=True)
class ChatWriter(Writer):
    """Has a server apply its own chat template. It needs none of the model's files."""

    server: ChatGenerator

    @property
    def settings(self) -> dict[str, Any]:
        # Not the address: it can hold a secret, and a cluster job gets a new one when it restarts.
        return {"model": {"name": self.server.model, "served": True}}

    def fault(self, prompt: Document) -> str | None:
        # Whether a prompt is too long, only the server knows.
        return "is templated, and the server would template it again" if prompt.templated else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Answer]:
        requests = [
            Request([], seed, conversation=prompt)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        # Without the opening, the first paragraph may be mere preamble. So all of a reply is kept.
        sampling = replace(self.sampling, one_paragraph=False)
        return [_served(generation) for generation in self.server.generate(requests, sampling)]


def _served(generation: ChatGeneration) -> Answer:
    if generation.refusal is not None:
        return _refused(generation.refusal)
    answer = Answer(
        completion=generation.text, reasoning=generation.reasoning, finished=generation.finished
    )
    if generation.tool_calls:
        answer = replace(answer, tool_calls=json.dumps(generation.tool_calls, ensure_ascii=False))
    if generation.prompt_tokens and generation.tokens:
        return replace(
            answer, prompt_ids=generation.prompt_tokens, completion_ids=generation.tokens
        )
    return answer


def _refused(reason: str) -> Answer:
    return Answer(completion="", finished=False, server_error=reason)
