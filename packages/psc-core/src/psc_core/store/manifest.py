"""A store's manifest: the model, the sites and the settings that made it."""

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
from pydantic import Field

from psc_core.io.provenance import Provenance
from psc_core.model.protocol import ModelInfo
from psc_core.model.responses import UnreadDocument
from psc_core.text.calls import CallFormat

MANIFEST = "manifest.json"


def storage_dtype(model: ModelInfo) -> np.dtype:
    """Activations are stored in the model's precision, except float16, which they can overflow."""
    return np.dtype("bfloat16" if model.dtype == "bfloat16" else "float32")


class Manifest(Provenance):
    """The content of a store's `manifest.json`."""

    format: str = "store"
    model: ModelInfo
    sites: list[str]
    dtype: str = Field(default_factory=lambda given: storage_dtype(given["model"]).name)
    shards: int
    counts: dict[str, int] = {}
    """Among others, how many units were `cut` by the token limit, or `too_long` for the context."""
    unread: list[UnreadDocument] = Field(default=[], exclude_if=lambda unread: not unread)
    """The documents that have no boundary. A store of an earlier release only counts them."""
    tensors: str = "."
    """The folder of the safetensors files, from this one. Another store's, if it shares them."""
    labels: list[str] = []
    """The user's own columns."""
    parameters: int | None = None
    """The size of the model, if its backend tells."""
    keeps_cut_units: bool = False
    """Whether it holds the boundary before each unit that was cut short."""
    max_new_tokens: int | None = None
    """The token limit of the responses, if their corpus records one."""
    sampling: dict[str, int | float] | None = None
    """The temperature, top-k and so on that wrote the responses, if their corpus records them."""
    context: int | None = None
    """The most tokens that the model takes."""
    remarks: list[str] = []
    """What bears on every result from it, such as that another model wrote its corpus."""
    call_format: CallFormat | None = None
    """How the model writes tool calls. Without it, no example says whether it has any."""
    random_control: bool = False
    """Whether a probe pushed these activations in random directions, as its control."""
