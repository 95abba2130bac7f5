"""One message for the many ways in which fetching a model can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from psc_core.contracts.errors import PscError, first_line

_LOG_IN = "run `hf auth login` or set HF_TOKEN"


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wraps the loading of `name`, a folder or a repository on the Hugging Face hub."""
    try:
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
