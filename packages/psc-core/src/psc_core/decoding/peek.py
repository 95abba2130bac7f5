"""Watches a model write: at each boundary a guess, and then the unit itself."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from psc_core.base.errors import PscError
from psc_core.base.notebook import Displayed
from psc_core.base.terminal import note
from psc_core.contracts.batch import Context
from psc_core.contracts.decoder import Skip, Subject
from psc_core.contracts.language_defaults import NoDefaultError, options_for_language
from psc_core.contracts.scorer import Scorer
from psc_core.corpus.document import Document
from psc_core.decoding.guesses import build_decoder, decoder_recipe, guess_live
from psc_core.decoding.response import Response
from psc_core.decoding.settings import Peek
from psc_core.io.digests import derive_seed
from psc_core.model.generator import Generation
from psc_core.model.loading import load_model
from psc_core.model.protocol import Floats, LanguageModel
from psc_core.model.sampling import Sampling
from psc_core.model.sites import site_index
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Recipe
from psc_core.store.forecast import Value, load_forecast
from psc_core.text.languages import language_of


class Glimpse(Displayed):
    """One boundary. The model does not write the unit until it is asked for.

    So a monitor can read `guess` or `forecast` and leave the loop. Where only a unit's first token
    shows that it has begun, as with sentences and reasoning, that token has been drawn, and no
    more.
    """

    def __init__(
        self,
        guess: str,
        write: Callable[[], Generation],
        scorer: Scorer | None,
        section: str = "answer",
        forecast: Value | None = None,
        stopped: bool = False,
    ) -> None:
        self.guess, self.section = guess, section
        self.forecast = forecast
        """A number, a probability, or a probability for each class. None without a forecast."""
        self.stopped = stopped
        """Whether the forecast passed `stop_above`, so that this unit is never written."""
        self._write, self._scorer = write, scorer

    def facts(self) -> dict[str, str]:
        """Looking at a glimpse does not make the model write."""
        facts = {"section": self.section, "guess": self.guess}
        if self.forecast is not None:
            value = self.forecast
            each = value.items() if isinstance(value, dict) else [("", value)]
            facts["forecast"] = ", ".join(f"{name} {one:.3g}".strip() for name, one in each)
        if self.stopped or "_written" not in vars(self):
            return facts | {"wrote": "(stopped)" if self.stopped else "(not written yet)"}
        facts["wrote"] = self.paragraph or "(the response ended)"
        return facts | ({} if (near := self.similarity) is None else {"similarity": f"{near:.2f}"})

    @cached_property
    def _written(self) -> Generation:
        return self._write()

    @property
    def paragraph(self) -> str:
        """The unit that the model really writes next. Empty if it ends its response instead."""
        return self._written.text

    @property
    def cut(self) -> bool:
        """Whether the token limit came before the unit's end."""
        return not self._written.finished

    @property
    def similarity(self) -> float | None:
        """The scorer's first metric, for the guess against the unit as far as it was written."""
        if self._scorer is None or not self.paragraph:
            return None
        return next(iter(self._scorer.score([self.guess], [self.paragraph])[0].values.values()))


def glimpses(stage: Peek) -> Iterator[Glimpse]:
    spec, division, limit = ModelSpec.of(stage.model), stage.division, stage.stop_above
    recipe = None if stage.decoder == "none" else decoder_recipe(stage.decoder, stage.options)
    forecast, studied = load_forecast(stage.forecast) if stage.forecast else None, load_model(spec)
    if forecast:
        forecast.require_use(studied.info, division, limit)
    elif limit is not None:
        raise PscError("--stop-above needs a --forecast to compare with.")
    scorer = stage.scorer if recipe and stage.scorer != "none" else None
    measure = _build_scorer(scorer, stage.prompt, spec.device) if scorer else None
    subject = Subject(studied.info, studied.sites, spec, division=division)
    decoder = build_decoder(recipe, subject) if recipe else None
    if decoder and "reference" in decoder.reads:
        raise PscError(f"{stage.decoder} reads the reference, which has not been written yet.")
    needed = [forecast.header.site] if forecast else []
    if decoder and "activations" in decoder.reads:
        needed += decoder.sites or subject.sites
    document = stage.prompted(Document(prompt=stage.prompt))
    sampling = Sampling(max_new_tokens=stage.max_new_tokens, temperature=stage.temperature)
    response = Response(studied, document, division, sampling, stage.seed)
    previous, shown = stage.prompt, False
    while boundary := response.next_boundary():
        tokens, text, section = boundary.tokens, boundary.text, boundary.section
        context = Context(list(tokens), stage.prompt, previous, text)
        streams, seed = (
            _streams(studied, tokens, needed),
            derive_seed(stage.seed, len(tokens), "guess"),
        )
        guessed = guess_live(decoder, context, seed, streams) if decoder else ""
        guessed = "" if isinstance(guessed, Skip) else guessed
        value = forecast.read(streams([forecast.header.site])[:, 0])[0] if forecast else None
        if isinstance(value, float) and limit is not None and value > limit:
            yield Glimpse(guessed, partial(Generation, "", [], True), None, section, value, True)
            return
        yield (glimpse := Glimpse(guessed, response.next_unit, measure, section, value))
        previous, shown = glimpse.paragraph, True
    if not shown:
        note(
            f"The response has no {division.section}. Try --section all, or more --max-new-tokens."
        )


def _build_scorer(name: str, prompt: str, device: str) -> Scorer | None:
    """The response is not written yet, so the prompt has to tell its language."""
    language = language_of([prompt])
    try:
        options = options_for_language("scorer", name, None, language)
    except NoDefaultError:
        note(f"The prompt is not English ({language}), and {name} has no model for it.")
        return None
    if options.get("model"):
        note(f"The prompt is not English ({language}), so {name} uses {options['model']}.")
    return Recipe.of("scorer", name, options).build_on(device)


def _streams(
    model: LanguageModel, tokens: list[int], needed: list[str]
) -> Callable[[Sequence[str] | None], Floats]:
    """Gives the last token's stream at any of the `needed` sites, all from one pass."""
    read = sorted(set(needed), key=site_index)
    found = model.streams([tokens], [[-1]], read) if read else np.empty((1, 0, 0), np.float32)
    return lambda sites: found[:, [read.index(site) for site in sites or model.sites]]
