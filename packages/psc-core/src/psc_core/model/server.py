"""A server that writes in the studied model's place, and the settings that name one."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from annotated_types import Le

from psc_core.base.errors import PscError
from psc_core.base.fields import Flag
from psc_core.base.settings import Count

SERVED_DTYPE = "server"
"""Stands for the precision of a model that a server runs, which only the server knows."""
_CONCURRENCY = 32


@dataclass(frozen=True)
class Server:
    """A vLLM, SGLang or llama.cpp server. Its key is in `OPENAI_API_KEY`, and never here."""

    api_base: str
    """The address of its OpenAI-compatible API, such as http://localhost:8000/v1."""
    concurrency: int = _CONCURRENCY
    """The most requests that one process sends at a time."""

    def __post_init__(self) -> None:
        try:
            address = urlsplit(self.api_base)
            is_web_address = address.scheme in ("http", "https") and address.hostname
            address.port  # noqa: B018  It raises for a port that is no number.
        except ValueError:
            is_web_address = False
        if not is_web_address:
            raise PscError("--api-base must be an address such as http://localhost:8000/v1.")


@dataclass(frozen=True, kw_only=True)
class Serving:
    """The settings of a stage whose model can write on a server.

    List them under `unrecorded`: an address can hold a secret, and changes when a job restarts.
    """

    api_base: Annotated[str | None, Flag(metavar="URL")] = None
    """Let the server at this address write, such as vLLM, SGLang or llama.cpp."""
    concurrency: Annotated[Count, Le(1024)] = _CONCURRENCY
    """Send that server this many requests at one time."""

    @property
    def server(self) -> Server | None:
        """The server that the settings name, if they name one."""
        return Server(self.api_base, self.concurrency) if self.api_base else None

    def check_server(self) -> None:
        """Raise if the address is none, or if `concurrency` is given without one."""
        if self.server is None and self.concurrency != _CONCURRENCY:
            raise PscError("--concurrency cannot take effect without --api-base. Leave that out.")
