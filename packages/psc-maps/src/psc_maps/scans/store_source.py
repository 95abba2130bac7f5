"""The transcripts of a store, whose activations are read from the disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from psc_core import Forecast, ModelSpec, PscError, Store, kit
from psc_maps.forecasts.labels import stored_ids
from psc_maps.scans.same_model import model_of_forecast, require_same_model
from psc_maps.scans.scoring import Response
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.scans.source import PartReader

_CORPUS_SETTINGS = ("column", "group", "system", "template_option", "part_size")
PASSES_CONTEXT = "It passes the end of the model's context."
_LACKS_BOUNDARY = "It was cut off, and the store lacks its last boundary."


@dataclass(frozen=True)
class _ShardReader:
    store: Store
    site: str

    def responses(self, items: Sequence[int]) -> list[Response]:
        reason = PASSES_CONTEXT if self.store.manifest.keeps_cut_units else _LACKS_BOUNDARY
        responses = []
        for shard in items:
            for _, examples in groupby(self.store.examples(shard), lambda row: row.document):
                responses.append(Response.of(list(examples), reason))
        return responses

    def streams(self, responses: Sequence[Response]) -> kit.Floats:
        examples = [example for response in responses for example in response.examples]
        return self.store.activations_of(examples, [self.site])[:, 0]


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
        self.recorded = {"store": store.id, "cut_units": store.manifest.keeps_cut_units}
        self.part_size = 1
        self.part_sizes = [1] * len(store.shards)

    def items(self) -> range:
        return self._store.shards

    def ids(self, column: str) -> set[str]:
        return stored_ids(self._store, column)

    def remarks(self) -> list[str]:
        absent = self._store.manifest.counts.get("documents", 0) - len(self.ids("document"))
        if absent <= 0:
            return []
        return [
            f"{absent:,} more responses of the store's corpus have no boundary, so nothing is "
            "known of them. Scan the corpus to list them."
        ]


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
