"""What a store takes over from the settings with which `psc generate` wrote its corpus."""

from pathlib import Path
from typing import Any

from psc_core import ModelSpec, PscError, Sampling, internal, load_model


def read_corpus_settings(corpus: Path) -> dict[str, Any]:
    """The settings with which `psc generate` wrote a corpus, or none if it did not write it."""
    try:
        provenance = internal.earlier_provenance(corpus)
    except PscError:  # Another tool wrote it.
        return {}
    return provenance.settings if provenance else {}


def with_template_of_corpus(spec: ModelSpec, settings: dict[str, Any]) -> ModelSpec:
    """The spec with the template under which this model wrote the corpus, unless it has one."""
    writer = settings.get("model")
    if spec.chat_template or not isinstance(writer, dict) or not writer.get("chat_template"):
        return spec
    reader = load_model(spec).info
    if reader.name == writer["name"] or reader.revision == writer["revision"]:
        return spec.with_template(writer["chat_template"])
    return spec


def recorded_sampling(settings: dict[str, Any]) -> dict[str, Any] | None:
    """The settings of a corpus that shaped its tokens' probabilities, if they are known."""
    if "temperature" not in settings:
        return None
    model = settings.get("model")
    was_served = isinstance(model, dict) and model.get("served")
    if was_served and "top_p" not in settings:  # The server sampled by its own defaults.
        return None
    return {name: settings.get(name, usual) for name, usual in Sampling().distribution.items()}
