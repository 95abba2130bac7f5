"""The `Explorer`: a loaded model whose responses can be watched, edited, pushed and rolled out."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any, Self

from psc_core.base.errors import PscError, unknown
from psc_core.base.interruption import until_interrupted
from psc_core.base.options import as_tuple
from psc_core.decoding.opening import (
    Objects,
    read_prompt,
    require_characters,
    require_room,
    tokenize_opening,
)
from psc_core.exploring import branching, rollouts, saving
from psc_core.exploring.branch import Branch, Exploration, Push, RolloutSet, Update
from psc_core.exploring.folders import Location, search_folders
from psc_core.exploring.live import Guesser, LiveBranch
from psc_core.exploring.overview import (
    MOST_BRANCHES,
    MOST_SAMPLES,
    Overview,
    overview_of,
)
from psc_core.exploring.setup import DecoderOptions, Setup, division_for
from psc_core.exploring.transcripts import Transcript, Transcripts
from psc_core.model.request import Request
from psc_core.model.sampling import Sampling
from psc_core.model.spec import ModelSpec
from psc_core.stages.text_settings import Prompting


class Explorer:
    """Keeps a model loaded, with its decoders and forecasts, and all the branches that it made.

    `decoders` are names, or else options by a name of one's own, with `decoder` among them.
    `forecasts` are folders, or else folders by name. `folders` are those of studies, forecasts or
    stores. They give further decoders and forecasts, transcripts, and each setting that is None.

    Long work is an iterator of `Update`, which changes the branch in place, and can be left at any
    step. Only `interrupt` and `transcripts` may be called while another thread works.
    """

    def __init__(
        self,
        model: str | ModelSpec | None = None,
        decoders: Iterable[str] | DecoderOptions | None = None,
        forecasts: Iterable[Location] | Mapping[str, Location] = (),
        *,
        folders: Iterable[Location] = (),
        unit: str | None = None,
        section: str | None = None,
        markers: str | None = None,
        temperature: float | None = None,
        max_new_tokens: int | None = None,
        system: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> None:
        found = search_folders(as_tuple(folders))
        found.add_forecasts(forecasts)
        division = division_for(found, unit, section, markers)
        sampling = found.sampling | _given(temperature=temperature, max_new_tokens=max_new_tokens)
        prompting = found.prompting | _given(system=system, template_options=template_options)
        self._setup = Setup(found, model, decoders, division, Sampling(**sampling))
        self._prompting = Prompting(**prompting)
        self._seed = (found.seed or 0) if seed is None else seed
        self._transcripts = Transcripts(found.stores)
        self._interruption = Event()
        self.exploration = Exploration(
            model=self._setup.model.info,
            division=division,
            forecasts=self._setup.forecast_digests(),
            decoders=self._setup.decoder_digests(),
        )

    @classmethod
    def open(cls, *folders: Location, **settings: Any) -> Self:
        """Explore with what the folders of some studies, forecasts or stores hold."""
        return cls(folders=folders, **settings)

    @cached_property
    def overview(self) -> Overview:
        """What is loaded, and what is allowed. Asking for it loads the model."""
        return overview_of(self._setup, len(self._transcripts))

    def warm_up(self) -> None:
        """Load and check the model and the decoders now, so that the first token comes soon."""
        _ = self.overview
        setup = self._setup
        request = Request(setup.model.tokenize_prompt("."))
        setup.cursor.advance(request, replace(setup.sampling, max_new_tokens=1))

    # Branches

    def branch(self, branch: Branch | str) -> Branch:
        """The branch that has this id."""
        name = branch if isinstance(branch, str) else branch.id
        for known in self.exploration.branches:
            if known.id == name:
                return known
        raise PscError(f"There is no branch {name[:80]!r}. It may have been removed.")

    def begin(
        self,
        prompt: Objects,
        response: str = "",
        *,
        system: str | None = None,
        tools: Objects | None = None,
        template_options: Mapping[str, Any] | None = None,
        temperature: float | None = None,
        max_new_tokens: int | None = None,
        seed: int | None = None,
    ) -> Branch:
        """Add a branch for a prompt or a list of messages, perhaps with a `response` begun by hand.

        `max_new_tokens` is its limit, and that of the branches that are made from it.
        """
        setup = self._setup
        name = self._next_name()
        given = _given(temperature=temperature, max_new_tokens=max_new_tokens)
        sampling = replace(setup.sampling, **given)
        require_characters([system, template_options])
        document, begun = read_prompt(prompt, response, tools)
        if not (document.prompt.strip() or document.history or begun):
            raise PscError("The prompt is empty. Write one, or begin a response.")
        document = Prompting(system=system, template_options=template_options).prompted(document)
        document = self._prompting.prompted(document)
        opening = tokenize_opening(setup.model, document, begun, setup.division.markers)
        if seed is None:
            seed = branching.seed_of(self._seed, name)
        return self._add(branching.from_opening(name, opening, sampling, seed))

    def transcripts(self, search: str = "", limit: int | None = 50) -> list[Transcript]:
        """The stored transcripts, or those that have a text in their id, prompt or response."""
        require_characters(search)
        return self._transcripts.search(search, limit)

    def open_transcript(self, transcript: str) -> Branch:
        """The branch of a stored transcript, in the store's own tokens."""
        for branch in self.exploration.branches:
            if (branch.origin, branch.transcript) == ("stored", transcript):
                return branch
        require_characters(transcript)
        name = self._next_name()
        stored = self._transcripts.read(transcript)
        seed = branching.seed_of(self._seed, name)
        return self._add(branching.from_store(name, transcript, stored, self._setup, seed))

    def edit(
        self, branch: Branch | str, unit: int, text: str, *, keep_rest: bool = False
    ) -> Branch:
        """Add a branch in which a text replaces a unit. An empty text deletes it.

        The later units are dropped, for the model to write anew, unless `keep_rest` is set.
        """
        parent = self._with_unit(branch, unit)
        require_characters(text)
        if not text.strip():
            text = ""
        name = self._next_name()
        keeps_later_units = keep_rest and unit + 1 < len(parent.units)
        if not text and not keeps_later_units:
            return self._add(branching.without_rest(name, parent, unit))
        return self._add(branching.with_edit(name, parent, unit, text, keep_rest, self._setup))

    def fork(self, branch: Branch | str, unit: int, push: Push | None = None) -> Branch:
        """Add a branch that ends before a unit, to be written anew or after a push there."""
        parent = self._with_unit(branch, unit)
        self._setup.require_push(push)
        if push and not self._setup.cursor.reads_transplants:
            raise PscError(
                "The way that this model runs cannot read forecasts after a push. Push its "
                "rollouts instead, or run it here and without --plain."
            )
        return self._add(branching.forked(self._next_name(), parent, unit, push))

    def remove(self, branch: Branch | str) -> None:
        """Forget a branch. Those that were made from it stay as they are."""
        self.exploration.branches.remove(self.branch(branch))

    # Long work

    def read(self, branch: Branch | str) -> Iterator[Update]:
        """Add the forecasts at the boundaries that a branch has, as a stored transcript needs."""
        return self._start(self.branch(branch), LiveBranch.read)

    def write(
        self,
        branch: Branch | str,
        max_new_tokens: int | None = None,
        *,
        decoders: Iterable[str] = (),
    ) -> Iterator[Update]:
        """`read` a branch, and then write on, with the forecasts at each new boundary.

        It writes up to the branch's limit, or `max_new_tokens` more. Call it again to go on.
        `decoders` guess at each new boundary, as soon as the first token after it is written.
        """
        branch = self.branch(branch)
        if max_new_tokens is None:
            usual = self._setup.sampling.max_new_tokens
            max_new_tokens = rollouts.tokens_left(branch, len(branch.tokens), usual)
        Sampling(max_new_tokens=max_new_tokens)  # It checks the number.
        guessers = self._guessers(branch, decoders)
        if not branch.finished:
            require_room(self._setup.model, len(branch.prompt_tokens) + len(branch.tokens))
        return self._start(branch, partial(_write, most_tokens=max_new_tokens, guessers=guessers))

    def guess(
        self, branch: Branch | str, decoders: Iterable[str] | None = None
    ) -> Iterator[Update]:
        """Add the guesses that a branch lacks, by some decoders or by all."""
        branch = self.branch(branch)
        names = list(self._setup.decoders) if decoders is None else decoders
        guessers = self._guessers(branch, names)
        return self._start(branch, partial(LiveBranch.guess, guessers=guessers))

    def roll_out(
        self,
        branch: Branch | str,
        unit: int | None,
        outcome: str,
        samples: int = 16,
        *,
        push: Push | None = None,
        max_new_tokens: int | None = None,
    ) -> Iterator[Update]:
        """Bring the boundary before a unit, or with None every one, up to so many rollouts.

        They follow the branch's own pushes. A `push` takes the place of any at that boundary.
        """
        branch = self.branch(branch) if unit is None else self._with_unit(branch, unit)
        if not 1 <= samples <= MOST_SAMPLES:
            raise PscError(
                f"A boundary takes from 1 to {MOST_SAMPLES:,} rollouts, not {samples:,}."
            )
        if max_new_tokens is not None:
            Sampling(max_new_tokens=max_new_tokens)  # It checks the number.
        self._setup.require_push(push)
        require_characters(outcome)
        drawer = rollouts.open_drawer(self._setup.cursor, outcome)
        if branch.units:
            drawer.check(list(self._live(branch).examples().values()))
        if push:
            push = Push(forecast=push.forecast, strength=push.strength)
        work = partial(
            rollouts.roll_out,
            drawer=drawer,
            only_unit=unit,
            asked=RolloutSet(outcome=outcome, push=push, max_new_tokens=max_new_tokens),
            samples=samples,
            seed=self._seed,
        )
        return self._start(branch, work)

    def interrupt(self) -> None:
        """End the long work that has been asked for so far, within about one pass of the model."""
        self._interruption.set()

    # Saving

    def restore(self, text: str | bytes) -> None:
        """Put an exploration's JSON, from `exploration.model_dump_json()`, in place of this one."""
        self.exploration = saving.restored(text, self.exploration)

    def save_corpus(self, path: Location) -> None:
        """Write each branch as a row of a corpus, in which `psc capture` finds the same tokens."""
        saving.write_corpus(Path(path), self.exploration, self._setup.model)

    def _next_name(self) -> str:
        if len(self.exploration.branches) >= MOST_BRANCHES:
            raise PscError(f"An exploration holds {MOST_BRANCHES:,} branches. Remove some.")
        return f"b{self.exploration.branches_made + 1}"

    def _add(self, branch: Branch) -> Branch:
        live = self._live(branch)
        live.divide()
        rollouts.estimate_all(live)
        if branch.parent is None:
            branch.notes += branching.leak_notes(self._setup, self._transcripts, branch)
        self.exploration.branches.append(branch)
        self.exploration.branches_made += 1
        return branch

    def _live(self, branch: Branch) -> LiveBranch:
        parents = [other for other in self.exploration.branches if other.id == branch.parent]
        return LiveBranch(self._setup, branch, parents[0] if parents else None)

    def _with_unit(self, branch: Branch | str, unit: int) -> Branch:
        branch = self.branch(branch)
        if not 0 <= unit < len(branch.units):
            noun = self._setup.division.noun
            raise PscError(
                f"The branch {branch.id} has no {noun} {unit}. It has {len(branch.units)}, which "
                "count from 0."
            )
        return branch

    def _guessers(self, branch: Branch, names: Iterable[str]) -> list[Guesser]:
        guessers = []
        for name in dict.fromkeys(as_tuple(names)):
            if name not in self._setup.decoders:
                raise unknown("decoder", name, self._setup.decoders)
            decoder = self._setup.decoders[name].decoder
            placement = self._transcripts.placement(branch.transcript, name, decoder.folds)
            fold = placement.fold if placement else None
            guessers.append(Guesser(name, decoder, self._seed, fold))
        return guessers

    def _start(
        self, branch: Branch, work: Callable[[LiveBranch], Iterator[Update]]
    ) -> Iterator[Update]:
        self._interruption.clear()

        def steps() -> Generator[Update]:
            yield from work(self._live(branch))  # Earlier work may yet change the branch.

        return until_interrupted(steps(), self._interruption)


def _write(live: LiveBranch, most_tokens: int, guessers: list[Guesser]) -> Iterator[Update]:
    try:
        yield from live.write(most_tokens, guessers)
    finally:
        rollouts.estimate_all(live)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
