"""A beam search in which a language model proposes words and a sentence encoder judges them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from psc_maps.autoencoders.vocabulary import Vocabulary

_PULL = 20.0
"""Logits that a token gains for each unit of relevance to what the text has yet to say."""
_PATIENCE = 14
"""Tokens without a gain, after which a text is given up."""
_PLAUSIBLE = 5.0
"""How far a token's log-probability may be below the likeliest's. Without this, word lists win."""
_HEADING_COSINE, _HEADING_TOKENS = 0.85, 14
_SENTENCE_END = re.compile(r"\w\w[.!?][\"')]?$")


@dataclass(frozen=True)
class _Beam:
    row: int
    """Of the batch that it was extended from."""
    tokens: tuple[int, ...]
    text: str
    log_probability: float
    vector: torch.Tensor
    cosine: float = -1.0

    @property
    def whole(self) -> bool:
        """Whether it may stand as a paragraph: finished sentences, or nearly the very heading."""
        return bool(_SENTENCE_END.search(self.text)) or (
            self.cosine > _HEADING_COSINE and len(self.tokens) <= _HEADING_TOKENS
        )


@dataclass(frozen=True)
class BeamSearch:
    """A text scores its cosine with the target, plus `fluency` times its log-probability."""

    model: Any
    tokenizer: Any
    vocabulary: Vocabulary
    encode: Callable[[Sequence[str]], torch.Tensor]
    beams: int
    proposals: int
    fluency: float
    max_new_tokens: int

    @torch.no_grad()
    def write(self, prompts: list[str], targets: torch.Tensor) -> list[str]:
        """The best whole text after each prompt, for `[prompts, width]` unit vectors."""
        inputs = self.tokenizer(
            prompts, padding=True, add_special_tokens=False, return_tensors="pt"
        )
        tokens, mask = (
            inputs[key].to(self.model.device) for key in ("input_ids", "attention_mask")
        )
        live = [(n, _Beam(n, (), "", 0, torch.zeros_like(one))) for n, one in enumerate(targets)]
        best: dict[int, _Beam] = {}
        gained = dict.fromkeys(range(len(prompts)), (-float("inf"), 0))
        carried: dict[str, Any] = {}
        for step in range(self.max_new_tokens):
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = self.model(
                tokens,
                attention_mask=mask,
                position_ids=positions,
                logits_to_keep=1,
                use_cache=True,
                **carried,
            )
            extended, live = self._extend(live, output.logits[:, -1].cpu(), targets), []
            for target, ranked in extended.items():
                best[target] = max(
                    [best.get(target, ranked[0]), *ranked], key=lambda one: (one.whole, one.cosine)
                )
                gained[target] = max(gained[target], (ranked[0].cosine, step))
                if step - gained[target][1] < _PATIENCE or not best[target].whole:
                    live += [(target, beam) for beam in ranked[: self.beams]]
            if not live:
                break
            rows = torch.tensor([beam.row for _, beam in live], device=mask.device)
            # The cache goes back in under the name that this version of transformers gave it.
            carried = {key: output[key] for key in output if key != "logits"}
            next(iter(carried.values())).reorder_cache(rows)
            tokens = torch.tensor([beam.tokens[-1:] for _, beam in live], device=mask.device)
            mask = torch.nn.functional.pad(mask[rows], (0, 1), value=1)
        return [best[target].text for target in range(len(prompts))]

    def _extend(
        self, live: list[tuple[int, _Beam]], logits: torch.Tensor, targets: torch.Tensor
    ) -> dict[int, list[_Beam]]:
        """Each target's beams with one more token, best first."""
        wanted = targets[[target for target, _ in live]]
        said = torch.stack([beam.vector for _, beam in live])
        unsaid = wanted - 0.7 * (wanted * said).sum(1, keepdim=True) * said
        chances = logits[:, : len(self.vocabulary.pieces)].float().log_softmax(1)
        allowed = chances.masked_fill(self._banned, -torch.inf)
        if not live[0][1].tokens:
            lower_case = [piece.strip()[:1].islower() for piece in self.vocabulary.pieces]
            allowed[:, lower_case] = -torch.inf
        for row, (_, beam) in enumerate(live):  # No three tokens twice.
            trigrams = zip(beam.tokens, beam.tokens[1:], beam.tokens[2:], strict=False)
            allowed[row, [c for a, b, c in trigrams if (a, b) == beam.tokens[-2:]]] = -torch.inf
        allowed[allowed < allowed.amax(1, keepdim=True) - _PLAUSIBLE] = -torch.inf
        pulled = allowed + _PULL * self.vocabulary.relevance(unsaid).clamp(min=0)
        options = []
        for row, order in enumerate(pulled.topk(self.proposals).indices.tolist()):
            before = live[row][1].tokens
            options += [
                (row, (*before, token)) for token in order if pulled[row, token] > -torch.inf
            ]
        texts = [
            " ".join(text.split()) for text in self.tokenizer.batch_decode([t for _, t in options])
        ]
        ranked: dict[int, list[_Beam]] = {}
        for (row, tokens), text, vector in zip(options, texts, self.encode(texts), strict=True):
            target, parent = live[row]
            chance = parent.log_probability + chances[row, tokens[-1]].item()
            cosine = (vector @ targets[target]).item()
            ranked.setdefault(target, []).append(_Beam(row, tokens, text, chance, vector, cosine))
        for beams in ranked.values():
            beams.sort(key=lambda beam: -beam.cosine - self.fluency * beam.log_probability)
        return ranked

    @cached_property
    def _banned(self) -> torch.Tensor:
        """Special tokens, line ends and parts of characters."""
        pieces = self.vocabulary.pieces
        banned = torch.tensor([not p.strip() or "\n" in p or "\ufffd" in p for p in pieces])
        banned[self.tokenizer.all_special_ids] = True
        return banned
