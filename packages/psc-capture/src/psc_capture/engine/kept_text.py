"""One text whose keys and values are kept between calls, so that only what changes is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch

from psc_capture.engine.network import Network, Pass
from psc_capture.engine.prefill import Prefiller, Token, transplants_by_position
from psc_capture.tracing.prefixes import common_length
from psc_capture.tracing.prompts import Prompt, Transplant


class KeptText:
    """Holds the latest text that it was given. A token's position is also its column.

    `before_pass` is called before each pass, and may raise. What was read until then is kept.
    """

    def __init__(self, network: Network, pass_tokens: int, before_pass: Callable[[], None]) -> None:
        self._network = network
        self._pass_tokens = pass_tokens
        self._before_pass = before_pass
        self._prefiller = Prefiller(pass_tokens, network.device)
        self.cache = self._prefiller.cache
        self._kept: Prompt = {"tokens": [], "transplants": []}

    @torch.no_grad()
    def logits(self, prompt: Prompt) -> torch.Tensor:
        """`[1, vocabulary]`: the logits after a text's last token."""
        length = len(prompt["tokens"])
        return self._read(prompt, min(self._kept_length(prompt), length - 1), length)

    @torch.no_grad()
    def streams(self, prompt: Prompt, positions: list[int], sites: list[int]) -> torch.Tensor:
        """`[positions, sites, d_model]`. The positions ascend, and only their tokens run again."""
        self.keep(prompt, positions[-1] + 1)
        read_sites = partial(self._network.streams, sites=sites)
        return self._run_pass(prompt, positions, set(positions), read_sites).cpu()

    @torch.no_grad()
    def keep(self, prompt: Prompt, length: int) -> None:
        """Have the cache start with so many of a text's first tokens."""
        start = self._kept_length(prompt)
        if start < length:
            self._read(prompt, start, length)

    def _kept_length(self, prompt: Prompt) -> int:
        """How many of a text's first tokens the cache holds, with the same transplants."""
        length = common_length(self._kept["tokens"], prompt["tokens"])
        wanted, kept = prompt["transplants"], self._kept["transplants"]
        for transplant in [*wanted, *kept]:
            if not (_is_among(transplant, wanted) and _is_among(transplant, kept)):
                length = min(length, transplant["position"])
        return length

    def _read(self, prompt: Prompt, start: int, end: int) -> torch.Tensor:
        """Put the tokens from `start` to `end` in the place of all that follows `start`."""
        self.cache.free_columns(end, columns_in_use=[])  # The cache grows to hold them.
        self.cache.positions[start:end] = torch.arange(start, end)
        for first in range(start, end, self._pass_tokens):
            self._record(prompt, first)
            positions = range(first, min(first + self._pass_tokens, end))
            logits = self._run_pass(prompt, positions, {end - 1}, self._network.logits)
        self._record(prompt, end)
        return logits

    def _record(self, prompt: Prompt, length: int) -> None:
        transplants = [given for given in prompt["transplants"] if given["position"] < length]
        self._kept = {"tokens": prompt["tokens"][:length], "transplants": transplants}

    def _run_pass(
        self,
        prompt: Prompt,
        positions: Sequence[int],
        wanted: set[int],
        run: Callable[[Pass], torch.Tensor],
    ) -> torch.Tensor:
        self._before_pass()
        ids = prompt["tokens"]
        transplants = transplants_by_position(prompt)
        tokens = [
            Token(0, position, ids[position], transplants.get(position, []), position in wanted)
            for position in positions
        ]
        columns_of_text = torch.arange(positions[-1] + 1)
        return self._prefiller.run_pass(tokens, torch.tensor(positions), [columns_of_text], run)


def _is_among(transplant: Transplant, others: list[Transplant]) -> bool:
    return any(
        (transplant["position"], transplant["depths"]) == (other["position"], other["depths"])
        and transplant["values"].equal(other["values"])
        for other in others
    )
