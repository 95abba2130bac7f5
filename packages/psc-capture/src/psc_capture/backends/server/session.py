"""The texts of one call to `generate`, from their first request to their stop."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event, Lock

from psc_capture.backends.server import connection, trial
from psc_capture.backends.server.completions import Completion, Completions
from psc_capture.backends.server.order import sending_order
from psc_capture.text.stopping import StopRule
from psc_capture.text.tokenizer import Tokenization
from psc_core import Generation, PscError, Request, Sampling
from psc_core.internal import ChatError, encodable, report_progress
from psc_core.kit import derive_seed

_FIRST_INSTALMENT = 32
"""A text that may stop at any token is asked for this many at first, and later half its length."""


@dataclass(frozen=True)
class Refusal:
    """In place of a generation: why a server that works would not write this one."""

    reason: str


class Session:
    """Writes the texts of one call, each in a thread, and in instalments if it may stop early."""

    def __init__(
        self,
        endpoint: Completions,
        tokenizer: Tokenization,
        sampling: Sampling,
        server_context: int | None,
        gives_ids: bool,
    ) -> None:
        self._endpoint = endpoint
        self._tokenizer = tokenizer
        self._sampling = sampling
        self._context = min(tokenizer.context, server_context or tokenizer.context)
        self._gives_ids = gives_ids
        self._special_tokens = set(tokenizer.tokenizer.get_added_vocab().values())
        self._trial_prompt = trial.trial_prompt(tokenizer)
        self._tokenizing = Lock()
        """Neither a tokeniser nor a plugin's unit need be safe for threads."""
        self._abandoned = Event()

    def write_all(
        self, requests: Sequence[Request], concurrency: int, stop_at_refusal: bool
    ) -> list[Generation | Refusal]:
        """Return a result for each request, or with `stop_at_refusal` only the first refusal."""
        prompts = [[int(token) for token in request.tokens] for request in requests]
        pool = ThreadPoolExecutor(concurrency)
        try:
            futures = {}
            reading = None
            for index, leads, follows in sending_order(prompts):
                if leads:
                    reading = pool.submit(self._read_ahead, prompts[index])
                awaited = reading if follows else None
                futures[index] = pool.submit(self._write, requests[index], prompts[index], awaited)

            results = {}
            for index, future in futures.items():
                results[index] = future.result()
                if stop_at_refusal and isinstance(results[index], Refusal):
                    return [results[index]]
                report_progress(len(results) / len(requests))
            return [results[index] for index in range(len(requests))]
        finally:
            self._abandoned.set()
            pool.shutdown(cancel_futures=True)

    def _read_ahead(self, prompt: list[int]) -> None:
        """Put a prompt into the server's cache. Its one token is dropped, so it alters no text."""
        if len(prompt) < self._context:
            self._ask(prompt, seed=0, count=1)

    def _write(
        self, request: Request, prompt: list[int], awaited: Future[None] | None
    ) -> Generation | Refusal:
        """Write one text, after the `awaited` request has put its prefix into the cache."""
        if awaited:
            awaited.result()
        if len(prompt) > self._context:
            return Refusal(f"It has {len(prompt):,} tokens, and {self._context:,} fit.")
        with self._tokenizing:
            given = prompt[len(prompt) - request.written :]
            stop_rule = StopRule(self._tokenizer, self._sampling, given)

        asked = request.token_limit(self._sampling)
        limit = min(asked, self._context - len(prompt))
        written: list[int] = []
        has_ended = False
        while len(written) < limit and not (has_ended or self._abandoned.is_set()):
            seed = derive_seed(request.seed, len(written)) if written else request.seed
            count = self._instalment(len(written), limit)
            completion = self._ask(prompt + written, seed, count)
            if isinstance(completion, Refusal):
                return completion
            with self._tokenizing:
                tokens = self._tokens_of(completion, count)
                is_stopped = self._feed_stop_rule(tokens, stop_rule)
                has_ended = is_stopped or self._stopped_unseen(completion, tokens)
            written += tokens
            if not self._gives_ids:
                break

        is_at_context_end = len(written) >= limit and limit < asked
        if is_at_context_end and not has_ended and self._context < self._tokenizer.context:
            return Refusal(
                f"It outgrew the server's context of {self._context:,} tokens. Start the server "
                "with a longer one."
            )
        with self._tokenizing:
            return stop_rule.generation(model_ended=has_ended)

    def _instalment(self, written: int, limit: int) -> int:
        """How many tokens to ask for next. It depends on nothing but the text itself."""
        if self._sampling.stops_on_text and self._gives_ids:
            return min(max(_FIRST_INSTALMENT, written // 2), limit - written)
        return limit - written

    def _ask(self, prompt: list[int], seed: int, count: int) -> Completion | Refusal:
        try:
            return self._endpoint.complete(prompt, seed, count)
        except ChatError as error:
            if error.status not in connection.REFUSING_STATUSES:
                raise
            # A fault of the key or the settings refuses every text, and so raises here.
            trial.ask_trial(self._endpoint, self._trial_prompt)
            return Refusal(encodable(error.server_message))

    def _tokens_of(self, completion: Completion, count: int) -> list[int]:
        if not self._gives_ids:
            return self._tokenizer.tokenize(completion.text)
        if completion.tokens is None:
            raise PscError("The server at --api-base has stopped returning token ids. Run again.")
        return completion.tokens[:count]

    def _feed_stop_rule(self, tokens: list[int], stop_rule: StopRule) -> bool:
        """Hand tokens to the stop rule. Returns whether it, or an end-of-text token, ends them."""
        for token in tokens:
            if token in self._tokenizer.end_tokens:
                return True
            if stop_rule.add(token):
                return True
        return False

    def _stopped_unseen(self, completion: Completion, tokens: list[int]) -> bool:
        """Whether the server stopped at an end-of-text token that it does not show.

        llama.cpp also stops at special tokens after which psc writes on.
        """
        shows_its_stop = self._gives_ids and tokens and tokens[-1] in self._special_tokens
        return completion.stopped and not shows_its_stop
