"""Who answers a list of prompts, and how they sample: a model that psc runs, or a server."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from psc_capture.backends.identity import model_content, model_settings, pinned
from psc_capture.backends.server import ServerGeneration, ServerGenerator
from psc_capture.model import generation_config
from psc_capture.settings import Generate, WritePrompts
from psc_core import Division, Document, ModelSpec, PscError, Request, Sampling, load_model
from psc_core.internal import Row, ends_in_reasoning
from psc_core.kit import find_sections, note

_CONTROL_PROMPT = "Say OK."


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The answer to one prompt, by the names of a corpus's columns."""

    completion: str
    finished: bool
    reasoning: str | None = None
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
        generations = model.generate(requests, self.sampling)

        markers = model.render(_with_short_answer(prompts[0])).markers
        answers = []
        for prompt_ids, generation in zip(all_prompt_ids, generations, strict=True):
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


def _with_short_answer(prompt: Document) -> Document:
    return prompt.model_copy(update={"completion": "A"})


@dataclass(frozen=True)
class ServerWriter(Writer):
    server: ServerGenerator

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


def _served(generation: ServerGeneration) -> Answer:
    if generation.refusal is not None:
        return Answer(completion="", finished=False, server_error=generation.refusal)
    answer = Answer(
        completion=generation.text, reasoning=generation.reasoning, finished=generation.finished
    )
    if generation.prompt_tokens and generation.tokens:
        return replace(
            answer, prompt_ids=generation.prompt_tokens, completion_ids=generation.tokens
        )
    return answer


def choose_writer(stage: Generate | WritePrompts, sampling: Sampling) -> Writer:
    """The stage's writer. `sampling` says when it stops, and the stage how it draws tokens."""
    stage.check()
    spec = ModelSpec.of(stage.model)
    distribution = _model_distribution(spec) if stage.generation_config else stage.distribution
    sampling = replace(sampling, **distribution)
    if stage.api_base:
        control = Document(prompt=_CONTROL_PROMPT)
        if isinstance(stage, Generate):
            control = stage.prompted(control)
        server = ServerGenerator(spec.name, stage.api_base, stage.concurrency, control)
        return ServerWriter(sampling, server)
    if stage.workers.ray:
        spec = pinned(spec, load_model(spec).info)
    return LocalWriter(sampling, spec)


def _model_distribution(spec: ModelSpec) -> dict[str, Any]:
    """The fields of `Sampling` that the model's generation_config.json stands for."""
    from psc_capture.model.files import ModelFiles  # It imports torch, and a server needs none.

    try:
        config = ModelFiles(spec).generation_config
    except PscError as error:
        raise PscError(f"--generation-config needs the files of the model. {error}") from error
    settings = generation_config.sampling_settings(config)
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    unsupported = generation_config.not_followed(config)
    if unsupported:
        raise PscError(
            f"psc cannot follow {', '.join(unsupported)} in the generation config of {spec.name}.\n"
            f"To follow the rest, replace --generation-config with {flags}"
        )
    note(f"The generation config of {spec.name} stands for {flags}")
    return settings
