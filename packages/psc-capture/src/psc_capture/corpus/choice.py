"""Chooses who writes for a stage: the local model, or one of a server's two endpoints."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from psc_capture.backends.identity import pinned
from psc_capture.backends.server import connection
from psc_capture.backends.server.chat import ChatGenerator
from psc_capture.backends.server.listing import list_models
from psc_capture.corpus.writers import ChatWriter, CompletionsWriter, LocalWriter, Writer
from psc_capture.model import generation_config
from psc_capture.settings import Generate, WritePrompts
from psc_core import Document, ModelSpec, PscError, Sampling, Server, load_model
from psc_core.internal import earlier_provenance
from psc_core.kit import first_line, note

_CONTROL_PROMPT = "Say OK."


def choose_writer(stage: Generate | WritePrompts, sampling: Sampling) -> Writer:
    """The stage's writer. `sampling` says when it stops, and the stage how it draws tokens."""
    stage.check()
    spec = ModelSpec.of(stage.model)
    distribution = _model_distribution(spec) if stage.generation_config else stage.distribution
    sampling = replace(sampling, **distribution)
    server = stage.server
    if server and _choose_endpoint(stage, spec, server) == "chat":
        if spec.chat_template:
            raise PscError(
                "--chat-template cannot take effect where the server gets messages.\n"
                "Give the server that template, or use --endpoint completions."
            )
        control = Document(prompt=_CONTROL_PROMPT)
        if isinstance(stage, Generate):
            control = stage.prompted(control)
        return ChatWriter(sampling, ChatGenerator(spec.name, server, control))
    if stage.workers.ray:
        spec = pinned(spec, load_model(spec).info)
    if server:
        return CompletionsWriter(sampling, spec, server)
    return LocalWriter(sampling, spec)


def _choose_endpoint(stage: Generate | WritePrompts, spec: ModelSpec, server: Server) -> str:
    """Prefer token ids, with which a corpus has psc's template and the very tokens written."""
    if stage.endpoint != "auto":
        return stage.endpoint
    # A table goes on as it was begun, and a finished one is current without its server.
    earlier = earlier_provenance(Path(stage.output))
    if earlier:
        model = earlier.settings.get("model")
        return model.get("endpoint", "chat") if isinstance(model, dict) else "chat"

    api = connection.api_of(spec.name, server.api_base)
    with connection.connected(api):
        if not list_models(api):
            return "chat"
    try:
        load_model(spec).on_server(server).carrier()
    except PscError as error:
        note(f"The server gets messages, and not token ids: {first_line(error)}")
        return "chat"
    return "completions"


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
