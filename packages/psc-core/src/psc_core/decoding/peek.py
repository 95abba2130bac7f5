"""Watches a model write: at each boundary a guess, and then the unit itself."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from psc_core.console.terminal import note
from psc_core.contracts.decoder import Skip, Subject
from psc_core.contracts.document import Document
from psc_core.contracts.errors import PscError
from psc_core.contracts.model import Generation, sites_of
from psc_core.contracts.model_spec import ModelSpec
from psc_core.contracts.scorer import Scorer
from psc_core.decoding.guesses import build_decoder, guess
from psc_core.decoding.response import Response
from psc_core.decoding.stages import Peek
from psc_core.formats.provenance import derive_seed
from psc_core.registry.models import load_model
from psc_core.registry.recipes import Recipe


class Glimpse:
    """One boundary. The model does not write the unit until it is asked for.

    So a monitor can read `guess` and leave the loop. Where only a unit's first token shows that it
    has begun, as with sentences and reasoning, that token has been drawn, and no more.
    """

    def __init__(
        self,
        guess: str,
        write: Callable[[], Generation],
        scorer: Scorer | None,
        section: str = "answer",
    ) -> None:
        self.guess, self.section = guess, section
        self._write, self._scorer = write, scorer

    @property
    def paragraph(self) -> str:
        """The unit that the model really writes next. Empty if it ends its response instead."""
        return self._write().text

    @property
    def cut(self) -> bool:
        """Whether the token limit came before the unit's end."""
        return not self._write().finished

    @property
    def similarity(self) -> float | None:
        """The scorer's first metric, for the guess against the unit as far as it was written."""
        if self._scorer is None or not self.paragraph:
            return None
        return next(iter(self._scorer.score([self.guess], [self.paragraph])[0].values.values()))


def glimpses(stage: Peek) -> Iterator[Glimpse]:
    spec, division = ModelSpec.of(stage.model), stage.division
    recipe = Recipe.of("decoder", stage.decoder, stage.options)
    scorer = stage.scorer if stage.scorer != "none" else None
    measure = Recipe.of("scorer", scorer).build_on(spec.device) if scorer else None
    studied = load_model(spec)
    subject = Subject(studied.info, sites_of(studied), spec, division=division)
    reader = build_decoder(recipe, subject)
    if "reference" in reader.reads:
        raise PscError(f"{stage.decoder} reads the reference, which has not been written yet.")
    response = Response(studied, stage.prompted(Document(prompt=stage.prompt)), stage)
    previous, shown = stage.prompt, False
    while boundary := response.next_boundary():
        tokens, text, section = boundary
        row = {"tokens": tokens, "position": len(tokens) - 1, "text": text}
        row |= {"prompt": stage.prompt, "previous": previous}
        streams = partial(studied.streams, [tokens], [[-1]])
        [guessed] = guess(reader, [row], [derive_seed(stage.seed, len(tokens), "guess")], streams)
        write = cache(response.next_unit)
        yield Glimpse("" if isinstance(guessed, Skip) else guessed, write, measure, section)
        previous, shown = write().text, True
    if not shown:
        note(
            f"The response has no {division.section}. Try --section all, or more --max-new-tokens."
        )
