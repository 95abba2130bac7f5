"""Loads models from the Hugging Face hub or a folder, whole or with a clear error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, first_line
from psc_core.base.terminal import progress
from psc_core.io.digests import file_digest

_LOG_IN = "run `hf auth login` or set HF_TOKEN"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wraps the loading of `name`, a folder or a repository on the Hugging Face hub."""
    try:
        with progress(f"loading {Path(name).name}", None):
            yield
    except PscError:
        raise
    except Exception as error:  # The hub, its HTTP client and transformers share no base class.
        raise PscError(_why_not_loaded(name, error)) from error


def _why_not_loaded(name: str, error: Exception) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if type(cause).__name__ == "GatedRepoError":  # The hub's library is optional.
            return (
                f"{name} is gated. Accept its licence at https://huggingface.co/{name}, "
                f"then {_LOG_IN}."
            )
        cause = cause.__cause__
    message = f"Could not load {name}: {first_line(error)}"
    if not Path(name).exists():
        message += f"\nCheck the name and the network. If it is gated or private, {_LOG_IN}."
    return message


def hub_file(name: str, file: str, revision: str | None = None) -> Path:
    """A file of a repository on the hub, in a folder that is named for its commit."""
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(name, file, revision=revision))
    depends_on("hub", name, file, revision)
    return path


def revision_of(name: str) -> str:
    """Return a model's revision: its commit on the hub, or a hash of its folder."""
    if Path(name).is_dir():
        return file_digest(Path(name))
    with loading(name):
        return hub_file(name, "config.json").parent.name


def pretrained(model_class: Any, name: str, **options: Any) -> Any:
    """Load a model of transformers. Refuse one that lacks weights, which would be left random."""
    with loading(name):
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    # No sentence encoder uses BERT's pooler, and many are saved without it.
    missing = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    if not missing:
        return model
    message = (
        f"{name} lacks {len(missing)} of its weights, such as {min(missing)}, which would be "
        "random."
    )
    if report["unexpected_keys"]:
        unexpected = min(report["unexpected_keys"])
        message += f"\nIt has others, such as {unexpected}. Save it under the model's own names."
    raise PscError(message)


def sentence_encoder(name: str, device: Any) -> Any:
    """A model of sentence-transformers, with all its weights."""
    with loading(name):
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name, device=str(device))
    transformer = getattr(encoder[0], "auto_model", None)  # A static embedding has none.
    if transformer and Path(name, "config.json").is_file():
        # sentence-transformers does not say which weights it failed to find, so load them again.
        pretrained(type(transformer), name)
    return encoder
