"""Watches a model write: at each boundary a guess, and then the paragraph itself."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from psc_core.contracts.decoder import Skip, Subject
from psc_core.contracts.errors import PscError
from psc_core.contracts.model import Generation, Request, Sampling
from psc_core.contracts.model_spec import ModelSpec
from psc_core.contracts.scorer import Scorer
from psc_core.contracts.sites import all_sites
from psc_core.decoding.guesses import build_decoder, guess
from psc_core.decoding.stages import Peek
from psc_core.formats.provenance import derive_seed
from psc_core.registry.models import load_model
from psc_core.registry.recipes import Recipe
from psc_core.text.paragraphs import BREAK


class Glimpse:
    """One boundary. The model does not write the paragraph until it is asked for.

    So a monitor can read `guess`, leave the loop, and the paragraph is never written.
    """

    def __init__(self, guess: str, write: Callable[[], Generation], scorer: Scorer | None) -> None:
        self.guess = guess
        self._write, self._scorer = write, scorer

    @property
    def paragraph(self) -> str:
        """What the model really writes next. Empty if it ends its response instead."""
        return self._write().text

    @property
    def similarity(self) -> float | None:
        """The scorer's first metric, for the guess against the paragraph."""
        if self._scorer is None or not self.paragraph:
            return None
        return next(iter(self._scorer.score([self.guess], [self.paragraph])[0].values.values()))


def glimpses(stage: Peek) -> Iterator[Glimpse]:
    prompt, decoder, seed, spec = stage.prompt, stage.decoder, stage.seed, ModelSpec.of(stage.model)
    sampling = Sampling(max_new_tokens=stage.max_new_tokens, temperature=stage.temperature)
    recipe = Recipe.of("decoder", decoder, stage.options)
    scorer = stage.scorer if stage.scorer != "none" else None
    measure = Recipe.of("scorer", scorer).build() if scorer else None
    studied = load_model(spec)
    subject = Subject(studied.info, all_sites(studied.info.layers), spec)
    reader = build_decoder(recipe, subject)
    if "reference" in reader.reads:
        raise PscError(f"{decoder} reads the reference, which has not been written yet.")
    tokens, previous = studied.tokenize_prompt(prompt), prompt
    while True:
        row = {
            "tokens": tokens,
            "position": len(tokens) - 1,
            "prompt": prompt,
            "previous": previous,
        }
        streams = partial(studied.streams, [tokens], [[-1]])
        [guessed] = guess(reader, [row], [derive_seed(seed, len(tokens), "guess")], streams)
        request = Request(tokens, derive_seed(seed, len(tokens)))
        write = cache(lambda one=request, rules=sampling: studied.generate([one], rules)[0])
        yield Glimpse("" if isinstance(guessed, Skip) else guessed, write, measure)
        written = write()
        left = sampling.max_new_tokens - len(written.tokens)
        if left < 1 or not BREAK.search(studied.detokenize(written.tokens).lstrip()):
            return
        tokens, previous = tokens + written.tokens, written.text
        sampling = replace(sampling, max_new_tokens=left)
