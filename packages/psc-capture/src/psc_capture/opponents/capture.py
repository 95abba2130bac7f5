"""Writes the stores under STORE/opponents, a shard at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from psc_capture.opponents import peer as peers
from psc_capture.opponents.hiding import Hider
from psc_capture.opponents.studied import StudiedModel
from psc_capture.opponents.untrained import Untrained, build_untrained
from psc_core import Example, LanguageModel, ModelSpec, PscError, Store, internal, kit


class OpponentCapture:
    """psc-core's `OpponentCapture`. Without a store, it can only `require_peer` by name."""

    def __init__(self, store: Store | None, hide: str | None, spec: ModelSpec) -> None:
        self._given_store = store
        self._hide = hide
        self._spec = spec

    @property
    def _store(self) -> Store:
        assert self._given_store is not None
        return self._given_store

    @cached_property
    def _studied(self) -> StudiedModel:
        return StudiedModel(self._store, self._spec)

    @cached_property
    def _hider(self) -> Hider:
        assert self._hide is not None
        if self._studied.tokenization is None:
            raise PscError(
                f"--hide {self._hide} needs the tokeniser and chat template of "
                f"{self._store.model.name}, which cannot be loaded. Say with --model where it is."
            )
        return Hider(self._hide, self._studied.tokenization, self._store)

    def require_peer(self, peer: str | None) -> None:
        self._open_peer(peer)

    def peer_model(self, peer: str) -> LanguageModel:
        return self._open_peer(peer).model

    def _open_peer(self, peer: str | None) -> peers.Peer:
        name = peer or peers.usual_peer(self._store.model, self._studied.config)
        try:
            opened = peers.Peer(name, self._spec)
            if self._given_store and internal.is_same_model(opened.info, self._store.model):
                raise PscError(f"{name} is the studied model. Name another with --against.")
        except PscError as error:
            raise _unavailable(name, error) from error
        return opened

    def require_unread(self, peer: Store) -> None:
        places = peer.rows(["document", "shard"]).to_pydict()
        shard_of_document = dict(zip(places["document"], places["shard"], strict=True))
        texts: dict[str, str] = {}
        for shard in self._store.shards:
            for examples in self._studied.documents(self._store, shard):
                document = examples[0].document
                if document not in shard_of_document:
                    continue
                if document not in texts:
                    texts = _texts_read(peer, shard_of_document[document])
                passage = self._hider.passage_in(texts[document], examples)
                if passage:
                    raise PscError(
                        f"The model of {peer.path} has read what --hide {self._hide} hides, such "
                        f"as {passage[:40]!r} in {document}. Give --against the model itself."
                    )

    def write_visible(self, cache: internal.OpponentCache) -> None:
        store = cache.studied
        documents = (
            examples for shard in store.shards for examples in self._studied.documents(store, shard)
        )
        self._hider.require_something_to_hide(documents)

        def work(shard: int) -> tuple[list[Example], kit.Floats]:
            examples = []
            for document_examples in self._studied.documents(store, shard):
                examples += self._hider.visible(document_examples)
            return examples, np.empty((len(examples), 0, 0), np.float32)

        output = cache.output(store.model, [], labels=store.labels)
        _write_shards(f"hiding the {self._hide}", work, output)

    def write_untrained(self, cache: internal.OpponentCache, visible: Store) -> None:
        internal.unload_model()
        config, vocabulary = self._studied.config, _vocabulary(visible)
        untrained = build_untrained(self._store.model, config, vocabulary, self._spec)
        _write_opponent(cache, untrained, untrained.parameters, visible.examples)
        del untrained
        internal.return_freed_memory()

    def write_peer(self, cache: internal.OpponentCache, visible: Store, peer: str | None) -> None:
        opened = self._open_peer(peer)
        internal.unload_model()
        try:
            parameters = opened.load()
        except PscError as error:
            raise _unavailable(opened.info.name, error) from error
        if cache.has_all_sites:
            opened.sites = opened.model.sites

        def examples_of(shard: int) -> list[Example]:
            if self._hide:
                return visible.examples(shard)
            documents = self._studied.documents(visible, shard)
            return [example for examples in documents for example in examples]

        _write_opponent(cache, opened, parameters, examples_of)
        del opened
        internal.return_freed_memory()


def _unavailable(name: str, error: PscError) -> PscError:
    return internal.UnavailableError(f"The peer {name} cannot be used. {error}")


def _texts_read(store: Store, shard: int) -> dict[str, str]:
    """By document, the text before its last boundary."""
    last_examples = {example.document: example for example in store.examples(shard)}
    return {name: example.text[: example.seen] for name, example in last_examples.items()}


def _vocabulary(store: Store) -> int:
    """One more than the highest token of a store."""
    highest = 0
    for shard in store.shards:
        earlier: Sequence[int] = ()
        for example in store.examples(shard):
            if example.tokens is not earlier:
                shared = internal.shared_length(earlier, example.tokens)
                highest = max([highest, *example.tokens[shared:]])
                earlier = example.tokens
    return highest + 1


def _write_opponent(
    cache: internal.OpponentCache,
    opponent: Untrained | peers.Peer,
    parameters: int,
    examples_of: Callable[[int], list[Example]],
) -> None:
    info, sites = opponent.info, opponent.sites
    output = cache.output(info, sites, parameters)
    missing = [shard for shard in cache.studied.shards if not output.has(shard)]
    rows = len(cache.studied.rows(["row"], shards=missing)) if missing else 0
    row_bytes = len(sites) * info.d_model * internal.storage_dtype(info).itemsize
    internal.require_space(cache.path, rows * row_bytes)
    kit.note(f"Capturing an opponent, once for this store: {info.name}.")

    def work(shard: int) -> tuple[list[Example], kit.Floats]:
        examples = [replace(example, labels={}) for example in examples_of(shard)]
        return examples, opponent.streams(examples)

    _write_shards(f"{cache.kind}, in shards", work, output)


def _write_shards(
    label: str,
    work: Callable[[int], tuple[list[Example], kit.Floats]],
    output: internal.StoreOutput,
) -> None:
    shards = range(output.manifest.shards)
    internal.run_parts(label, lambda part: work(part[0]), shards, len(shards), output)
