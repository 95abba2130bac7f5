"""Fetches a model: which one it is, whether all its weights came, and one message if it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, first_line
from psc_core.base.terminal import progress
from psc_core.io.provenance import file_digest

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
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        kinds = {type(cause).__name__ for cause in causes}
        if "GatedRepoError" in kinds:
            raise PscError(
                f"{name} is gated. Accept its licence at https://huggingface.co/{name}, "
                f"then {_LOG_IN}."
            ) from error
        advice = f"\nCheck the name and the network. If it is gated or private, {_LOG_IN}."
        raise PscError(
            f"Could not load {name}: {first_line(error)}" + ("" if Path(name).exists() else advice)
        ) from error


def hub_file(name: str, file: str, revision: str | None = None) -> Path:
    """A file of a repository on the hub, in a folder that is named for its commit."""
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(name, file, revision=revision))
    depends_on("hub", name, file, revision)
    return path


def revision_of(name: str) -> str:
    """What stands for a model's content: its commit on the hub, or a hash of its folder."""
    if Path(name).is_dir():
        return file_digest(Path(name))
    with loading(name):
        return hub_file(name, "config.json").parent.name


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, which by itself would make up the weights that it does not find."""
    with loading(name):
        model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    # No sentence encoder uses BERT's pooler, and many are saved without it.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        other = min(report["unexpected_keys"], default=None)
        raise PscError(
            f"{name} lacks {len(missing)} of its weights, such as {missing[0]}, which would be "
            "random."
            + (
                f"\nIt has others, such as {other}. Save it under the model's own names."
                if other
                else ""
            )
        )
    return model


def sentence_encoder(name: str, device: Any) -> Any:
    """A model of sentence-transformers, with all its weights."""
    with loading(name):
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name, device=str(device))
    if (inner := getattr(encoder[0], "auto_model", None)) and Path(name, "config.json").is_file():
        pretrained(type(inner), name)  # The library itself does not say what it failed to find.
    return encoder
