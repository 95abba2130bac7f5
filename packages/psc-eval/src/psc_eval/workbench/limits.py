"""The most that the page may ask for, and the refusals of the server."""

from psc_core import PscError

BODY_BYTES = 1_000_000
MESSAGES = 100
CHARACTERS = 100_000
"""Of a conversation in all, and of a text that is written by hand."""
NEW_TOKENS = 32_768
ROLLOUTS = 256
"""At one boundary, in one request."""
STRENGTH = 8
TEMPERATURE = 5
WHOLE_NUMBER = 2**53 - 1
"""The largest whole number that JavaScript holds exactly."""
SHORT_TEXT = 200
"""The characters of a search, and of what an outcome looks for."""
BRANCHES = 500
WAITING_JOBS = 16


class RefusedError(PscError):
    """A request that is not carried out, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
