"""Who answers a list of prompts, and how they sample: a model that psc runs, or a server."""

from dataclasses import dataclass, replace
from typing import Any

from psc_capture.backends.identity import model_content, model_settings, pinned
from psc_capture.corpus.server import RETRIES, TIMEOUT_SECONDS, ServerWriter
from psc_capture.model import generation_config
from psc_capture.settings import Generate, WritePrompts
from psc_core import (
    Division,
    Document,
    LanguageModel,
    ModelSpec,
    PscError,
    Request,
    Sampling,
    load_model,
)
from psc_core.kit import (
    ChatApi,
    Markers,
    Row,
    ends_in_reasoning,
    find_sections,
    note,
)

_CONTROL_PROMPT = "Say OK."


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
        """Why the model cannot answer this prompt, if it cannot."""
        model = load_model(self.spec)
        answered = prompt.model_copy(update={"completion": "A"})
        divided = model.tokenize_document(answered, Division(section="all"))
        model.require_vocabulary(divided.tokens)
        return "is too long for the model" if divided.too_long else None

    def write(self, prompts: list[Document], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's `completion`, `finished` and token ids. Each starts with `opening`."""
        model = load_model(self.spec)
        given = model.tokenize(opening)
        starts = [model.tokenize_prompt(prompt) for prompt in prompts]
        requests = [
            Request(start + given, seed, written=len(given))
            for start, seed in zip(starts, seeds, strict=True)
        ]
        generations = model.generate(requests, self.sampling)
        markers = _markers_of(model, prompts[0])
        rows: list[Row] = []
        for start, generation in zip(starts, generations, strict=True):
            finished = generation.finished
            if finished and markers:
                shown = model.detokenize(start)
                sections = find_sections(shown + generation.text, len(shown), markers)
                finished = not ends_in_reasoning(sections)
            rows.append(
                {
                    "completion": generation.text,
                    "finished": finished,
                    "prompt_ids": start,
                    "completion_ids": given + generation.tokens,
                }
            )
        return rows


def _markers_of(model: LanguageModel, prompt: Document) -> Markers | None:
    return model.render(prompt.model_copy(update={"completion": "A"})).markers


Writer = LocalWriter | ServerWriter


def choose_writer(stage: Generate | WritePrompts, sampling: Sampling) -> Writer:
    """`sampling` says when a response stops. The stage says how its tokens are drawn."""
    stage.check()
    spec = ModelSpec.of(stage.model)
    distribution = _model_distribution(spec) if stage.generation_config else stage.distribution
    sampling = replace(sampling, **distribution)
    if stage.api_base:
        control = Document(prompt=_CONTROL_PROMPT)
        if isinstance(stage, Generate):
            control = stage.prompted(control)
        api = ChatApi(spec.name, stage.api_base, retries=RETRIES, timeout=TIMEOUT_SECONDS)
        return ServerWriter(spec.name, sampling, stage.concurrency, api, control)
    if stage.workers.ray:
        spec = pinned(spec, load_model(spec).info)
    return LocalWriter(spec, sampling)


def _model_distribution(spec: ModelSpec) -> dict[str, Any]:
    from psc_capture.model.files import ModelFiles  # It imports torch, which a server needs not.

    try:
        config = ModelFiles(spec).generation_config
    except PscError as error:
        raise PscError(f"--generation-config needs the files of the model. {error}") from error
    settings = generation_config.sampling_settings(config)
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    if beyond := generation_config.not_followed(config):
        raise PscError(
            f"psc cannot follow {', '.join(beyond)} in the generation config of {spec.name}.\n"
            f"To follow the rest, replace --generation-config with {flags}"
        )
    note(f"The generation config of {spec.name} stands for {flags}")
    return settings
