"""psc-core's `Generator`, on a server that continues token ids as a local run would."""

from collections.abc import Sequence
from dataclasses import dataclass

from psc_capture.backends.server import completions, connection, trial
from psc_capture.backends.server.completions import Completions
from psc_capture.backends.server.listing import Listing, find_model
from psc_capture.backends.server.session import Refusal, Session
from psc_capture.text.tokenizer import Tokenization
from psc_core import Ability, Generation, Generator, PscError, Request, Sampling, Server
from psc_core.kit import note


@dataclass(frozen=True)
class ExpectedModel:
    """The model that a server has to run."""

    name: str
    revision: str
    hidden_size: int
    tokenizer: Tokenization


class ServerGenerator(Generator):
    """Sends token ids to a server's completions endpoint, in an order that suits its cache."""

    abilities = frozenset({Ability.TOKENS, Ability.STOPPING})

    def __init__(self, server: Server, model: ExpectedModel) -> None:
        self._server = server
        self._model = model
        self._api = connection.api_of(model.name, server.api_base)
        self._listing: Listing | None = None
        """The server's entry for the model, once the server has passed its checks."""
        self._gives_ids = False

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        generations = []
        for result in self._write(requests, sampling, stop_at_refusal=True):
            if isinstance(result, Refusal):
                raise PscError(f"The server at --api-base refused a text: {result.reason}")
            generations.append(result)
        return generations

    def generate_or_refuse(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> list[Generation | Refusal]:
        """Like `generate`, but one text that the server never takes does not hold up the others."""
        return self._write(requests, sampling, stop_at_refusal=False)

    def _write(
        self, requests: Sequence[Request], sampling: Sampling, stop_at_refusal: bool
    ) -> list[Generation | Refusal]:
        if not requests:
            return []
        self.require_abilities(requests, sampling)
        for request in requests:
            if not request.tokens or not 0 <= request.written <= len(request.tokens):
                raise PscError("A request needs a token, and `written` counts some of its tokens.")

        with connection.connected(self._api):
            listing = self._checked_listing(sampling)
            session = Session(
                self._completions(listing, sampling),
                self._model.tokenizer,
                sampling,
                listing.context,
                self._gives_ids,
            )
            # A request that queued for a slot would find it emptied of the text's last instalment.
            concurrency = min(self._server.concurrency, listing.slots or self._server.concurrency)
            return session.write_all(requests, concurrency, stop_at_refusal)

    def _completions(self, listing: Listing, sampling: Sampling) -> Completions:
        return Completions(self._api, listing, sampling, self._model.tokenizer.end_tokens)

    def _checked_listing(self, sampling: Sampling) -> Listing:
        """At the first call, make sure that the server runs this model and reads its tokens."""
        if self._listing:
            completions.require_sampling(self._listing, sampling)
            return self._listing
        model = self._model
        listing = find_model(self._api, model.name, model.revision, model.hidden_size)
        completions.require_sampling(listing, sampling)
        completions.warn_of_sampling(listing, sampling)
        prompt = trial.trial_prompt(model.tokenizer)
        sample = trial.ask_trial(self._completions(listing, sampling), prompt)
        trial.require_tokenizer(self._api, listing.name, model.tokenizer, sample)
        self._gives_ids = sample.tokens is not None
        if not self._gives_ids:
            note(
                "Warning: the server returns no token ids. Each text is written to its limit, and "
                "then tokenised again and cut."
            )
        self._listing = listing
        return listing
