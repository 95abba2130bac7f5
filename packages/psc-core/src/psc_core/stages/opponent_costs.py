"""What a store's opponents will roughly cost, for a dry run."""

from psc_core.stages.plan import StudySize
from psc_core.store.opponent_shape import UntrainedShape
from psc_core.store.opponents import NO_PEER, is_store

_PEER_LAYERS = 12
_PEER_WIDTH = 768
_BYTES_PER_ACTIVATION = 4
_BYTES_PER_ROW = 500


def estimate_opponents(against: str | None, size: StudySize) -> tuple[int, float]:
    """Return the opponents' bytes on disk, and their time as a multiple of the capture's.

    Any peer that has yet to be captured is taken to be of GPT-2's size.
    """
    untrained = UntrainedShape.capped(size.layers, size.d_model)
    layers_and_widths = [(untrained.layers * untrained.seeds, untrained.width)]
    if against != NO_PEER and not is_store(against):
        layers_and_widths.append((_PEER_LAYERS, _PEER_WIDTH))
    row_bytes = 0
    work = 0
    for layers, width in layers_and_widths:
        row_bytes += layers * width * _BYTES_PER_ACTIVATION + _BYTES_PER_ROW
        work += layers * width**2
    return size.examples * row_bytes, work / (size.layers * size.d_model**2)
