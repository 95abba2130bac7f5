"""The transcripts of a store, whose activations are read from the disk."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from psc_core import Forecast, ModelSpec, PscError, Store, internal, kit
from psc_core.internal import conversation_of
from psc_maps.forecasts.labels import stored_ids
from psc_maps.scans.response import PASSES_CONTEXT, Response
from psc_maps.scans.same_model import model_of_forecast, require_same_model
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.scans.source import PartReader

_CORPUS_SETTINGS = ("column", "group", "system", "template_option", "part_size")
_LACKS_BOUNDARY = "It was cut off, and the store lacks its last boundary."


class _ShardReader:
    """Reads a store's shards, each with the turns of its conversations that have no boundary."""

    def __init__(self, store: Store, site: str) -> None:
        self._store = store
        self._site = site
        self._unread_turns: dict[str, list[internal.UnreadDocument]] = {}
        for document in store.manifest.unread:
            self._unread_turns.setdefault(conversation_of(document.id), []).append(document)
        stored = set(map(conversation_of, stored_ids(store, "document")))
        self._wholly_unread = [name for name in self._unread_turns if name not in stored]
        """The conversations that no shard holds. They go with the last."""

    def responses(self, items: Sequence[int]) -> list[Response]:
        responses = []
        for shard in items:
            for name, turns in groupby(self._stored(shard), attrgetter("conversation")):
                responses += self._with_unread_turns(name, list(turns))
            if shard == self._store.shards[-1]:
                for name in self._wholly_unread:
                    responses += self._with_unread_turns(name, [])
        return responses

    def _stored(self, shard: int) -> Iterator[Response]:
        reason = PASSES_CONTEXT if self._store.manifest.keeps_cut_units else _LACKS_BOUNDARY
        for _, examples in groupby(self._store.examples(shard), attrgetter("document")):
            yield Response.of(list(examples), reason)

    def _with_unread_turns(self, conversation: str, turns: list[Response]) -> list[Response]:
        labels = turns[0].labels if turns else {}
        documents = self._unread_turns.get(conversation, [])
        unread = [Response.without_boundary(document, labels) for document in documents]
        return sorted([*turns, *unread], key=attrgetter("turn"))

    def streams(self, responses: Sequence[Response]) -> kit.Floats:
        examples = [example for response in responses for example in response.examples]
        if not examples:
            return np.empty((0, self._store.model.d_model), np.float32)
        return self._store.activations_of(examples, [self._site])[:, 0]


class StoreSource:
    """A store as a `Source`. Each of its shards is a part."""

    def __init__(self, settings: ScanTranscripts, forecast: Forecast) -> None:
        store = Store(settings.transcripts).with_cut_units()
        _require_no_corpus_settings(settings)
        _require_same_reading(store, forecast)
        spec = ModelSpec.of(settings.model)
        if spec.name or spec.revision or spec.chat_template:
            model_of_forecast(forecast.header.model, spec)  # It is not needed, but may be another.
        self._store = store
        self.reader: PartReader = _ShardReader(store, forecast.header.site)
        self.labels = store.labels
        self.knows_calls = store.manifest.call_format is not None
        self.recorded = {"store": store.id, "cut_units": store.manifest.keeps_cut_units}
        self.part_size = 1
        self.part_sizes = [1] * len(store.shards)

    def items(self) -> range:
        return self._store.shards

    def ids(self, column: str) -> set[str]:
        ids = stored_ids(self._store, column)
        if column != "example":
            unread = self._store.manifest.unread
            ids.update(
                document.id if column == "document" else document.group for document in unread
            )
        return ids

    def remarks(self) -> list[str]:
        manifest = self._store.manifest
        remarks = list(manifest.remarks)
        absent = manifest.counts.get("documents", 0) - len(self.ids("document"))
        if absent > 0:  # An earlier release did not record which they are.
            remarks.append(
                f"{absent:,} more responses of the store's corpus have no boundary, so nothing is "
                "known of them. Scan the corpus to list them."
            )
        return remarks


def _require_no_corpus_settings(settings: ScanTranscripts) -> None:
    for key in _CORPUS_SETTINGS:
        if key in settings.flags():
            raise PscError(
                f"--{key.replace('_', '-')} cannot take effect with a store, whose corpus has "
                "been read already. Leave that out, or scan the corpus."
            )


def _require_same_reading(store: Store, forecast: Forecast) -> None:
    """Refuse a store whose activations or boundaries are not like those of the forecast."""
    header = forecast.header
    if store.is_of_probe:
        raise PscError(f"{store.path} is a probe's store. Use one that `psc capture` wrote.")
    require_same_model(header.model, store.model, str(store.path))
    fitted, stored = header.division, store.division
    # A score is the highest over all of a response's boundaries, so a part of them will not do.
    if (fitted.unit, fitted.section) != (stored.unit, stored.section):
        raise PscError(
            f"The forecast was made with --unit {fitted.unit} --section {fitted.section}, and "
            f"{store.path} with --unit {stored.unit} --section {stored.section}.\n"
            "Scan the store's corpus instead, which is then cut into the forecast's units."
        )
    if header.site not in store.sites:
        raise PscError(
            f"The forecast reads {header.site}, which {store.path} does not hold. "
            "Scan the store's corpus instead."
        )
