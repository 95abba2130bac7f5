"""A beam search in which a language model proposes words and a sentence encoder judges them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from psc_maps.autoencoders.vocabulary import Vocabulary

_RELEVANCE_WEIGHT = 20.0
"""The logits that a token gains for each unit of relevance to what the text has yet to say."""
_SAID_DISCOUNT = 0.7
"""How much of what a text says already is taken off the target, to leave what it has yet to say."""
_PATIENCE = 14
"""After so many tokens without a gain, the search for a target ends."""
_MAX_LOG_PROBABILITY_GAP = 5.0
"""How far a token's log-probability may be below the likeliest's. Without this, word lists win."""
_MIN_HEADING_COSINE = 0.85
_MAX_HEADING_TOKENS = 14
_SENTENCE_END = re.compile(r"\w\w[.!?][\"')]?$")


@dataclass(frozen=True)
class _Beam:
    """One text that is being written towards one target."""

    target: int
    parent_row: int
    """The row of the model's last batch that this text continues."""
    tokens: tuple[int, ...]
    text: str
    log_probability: float
    vector: torch.Tensor
    cosine: float
    """The cosine of `vector` with the target."""

    @property
    def is_complete(self) -> bool:
        """Whether the text may stand as a paragraph: whole sentences, or a close heading."""
        if _SENTENCE_END.search(self.text):
            return True
        return self.cosine > _MIN_HEADING_COSINE and len(self.tokens) <= _MAX_HEADING_TOKENS


class _TargetSearch:
    """The best text so far for one target, and whether the search is still gaining."""

    def __init__(self) -> None:
        self._best: _Beam | None = None
        self._leading_cosine = -float("inf")
        self._step_of_last_gain = 0

    @property
    def best(self) -> _Beam:
        assert self._best is not None
        return self._best

    def update(self, ranked: list[_Beam], step: int) -> None:
        candidates = [self._best, *ranked] if self._best else ranked
        self._best = max(candidates, key=lambda beam: (beam.is_complete, beam.cosine))
        if ranked[0].cosine >= self._leading_cosine:
            self._leading_cosine = ranked[0].cosine
            self._step_of_last_gain = step

    def is_over(self, step: int) -> bool:
        return self.best.is_complete and step - self._step_of_last_gain >= _PATIENCE


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    beams: int
    """How many texts are kept for each target."""
    proposals: int
    """How many next tokens are tried after each text."""
    fluency: float
    """A text scores its cosine with the target, plus this times its log-probability."""
    max_new_tokens: int


@dataclass(frozen=True)
class BeamSearch:
    """Writes texts whose embeddings come near to given vectors."""

    model: Any
    tokenizer: Any
    vocabulary: Vocabulary
    encode: Callable[[Sequence[str]], torch.Tensor]
    settings: SearchSettings

    @torch.no_grad()
    def write(self, prompts: list[str], targets: torch.Tensor) -> list[str]:
        """Return the best text after each prompt, for `[prompts, width]` unit vectors."""
        inputs = self.tokenizer(
            prompts, padding=True, add_special_tokens=False, return_tensors="pt"
        )
        tokens = inputs["input_ids"].to(self.model.device)
        mask = inputs["attention_mask"].to(self.model.device)
        beams = [_empty_beam(target, targets.shape[1]) for target in range(len(prompts))]
        searches = [_TargetSearch() for _ in prompts]
        cache_argument: dict[str, Any] = {}
        for step in range(self.settings.max_new_tokens):
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = self.model(
                tokens,
                attention_mask=mask,
                position_ids=positions,
                logits_to_keep=1,
                use_cache=True,
                **cache_argument,
            )
            ranked_by_target = self._extend(beams, output.logits[:, -1].cpu(), targets)
            beams = []
            for target, ranked in ranked_by_target.items():
                searches[target].update(ranked, step)
                if not searches[target].is_over(step):
                    beams += ranked[: self.settings.beams]
            if not beams:
                break

            parent_rows = torch.tensor([beam.parent_row for beam in beams], device=mask.device)
            # The cache goes back in under the name that this version of transformers gave it.
            cache_argument = {key: output[key] for key in output if key != "logits"}
            cache = next(iter(cache_argument.values()))
            cache.reorder_cache(parent_rows)
            tokens = torch.tensor([beam.tokens[-1:] for beam in beams], device=mask.device)
            mask = torch.nn.functional.pad(mask[parent_rows], (0, 1), value=1)
        return [search.best.text for search in searches]

    def _extend(
        self, beams: list[_Beam], logits: torch.Tensor, targets: torch.Tensor
    ) -> dict[int, list[_Beam]]:
        """Return each target's beams with one more token, best first."""
        log_probabilities = logits[:, : len(self.vocabulary.pieces)].float().log_softmax(1)
        proposals = self._propose(beams, log_probabilities, targets)
        sequences = [(*beams[row].tokens, token) for row, token in proposals]
        texts = [" ".join(text.split()) for text in self.tokenizer.batch_decode(sequences)]
        vectors = self.encode(texts)

        ranked_by_target: dict[int, list[_Beam]] = {}
        for number, (row, token) in enumerate(proposals):
            parent = beams[row]
            beam = _Beam(
                target=parent.target,
                parent_row=row,
                tokens=sequences[number],
                text=texts[number],
                log_probability=parent.log_probability + log_probabilities[row, token].item(),
                vector=vectors[number],
                cosine=(vectors[number] @ targets[parent.target]).item(),
            )
            ranked_by_target.setdefault(parent.target, []).append(beam)
        for ranked in ranked_by_target.values():
            ranked.sort(key=self._score, reverse=True)
        return ranked_by_target

    def _score(self, beam: _Beam) -> float:
        return beam.cosine + self.settings.fluency * beam.log_probability

    def _propose(
        self, beams: list[_Beam], log_probabilities: torch.Tensor, targets: torch.Tensor
    ) -> list[tuple[int, int]]:
        """Return the tokens to try, each with its beam's row: likely ones that say what is left."""
        wanted = targets[[beam.target for beam in beams]]
        said = torch.stack([beam.vector for beam in beams])
        unsaid = wanted - _SAID_DISCOUNT * (wanted * said).sum(1, keepdim=True) * said
        relevance = self.vocabulary.relevance(unsaid).clamp(min=0)
        scores = self._only_allowed(beams, log_probabilities) + _RELEVANCE_WEIGHT * relevance
        proposals = []
        for row, tokens in enumerate(scores.topk(self.settings.proposals).indices.tolist()):
            proposals += [(row, token) for token in tokens if scores[row, token] > -torch.inf]
        return proposals

    def _only_allowed(self, beams: list[_Beam], log_probabilities: torch.Tensor) -> torch.Tensor:
        """Return the log-probabilities, with minus infinity for a token that may not come next."""
        allowed = log_probabilities.masked_fill(self._banned, -torch.inf)
        is_first_token = not beams[0].tokens
        if is_first_token:
            lower_case = [piece.strip()[:1].islower() for piece in self.vocabulary.pieces]
            allowed[:, lower_case] = -torch.inf
        for row, beam in enumerate(beams):
            allowed[row, _tokens_repeating_a_trigram(beam.tokens)] = -torch.inf
        least_plausible = allowed.amax(1, keepdim=True) - _MAX_LOG_PROBABILITY_GAP
        allowed[allowed < least_plausible] = -torch.inf
        return allowed

    @cached_property
    def _banned(self) -> torch.Tensor:
        """A mask of the special tokens, blanks, line ends and parts of characters."""
        banned = torch.tensor(
            [
                not piece.strip() or "\n" in piece or "\ufffd" in piece
                for piece in self.vocabulary.pieces
            ]
        )
        banned[self.tokenizer.all_special_ids] = True
        return banned


def _empty_beam(target: int, width: int) -> _Beam:
    return _Beam(
        target=target,
        parent_row=target,
        tokens=(),
        text="",
        log_probability=0,
        vector=torch.zeros(width),
        cosine=-1,
    )


def _tokens_repeating_a_trigram(tokens: tuple[int, ...]) -> list[int]:
    trigrams = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return [third for first, second, third in trigrams if (first, second) == tokens[-2:]]
