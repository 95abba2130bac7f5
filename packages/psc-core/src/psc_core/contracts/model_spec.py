"""Which model to run, and how."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from psc_core.contracts.settings import Count, Flag, Settings


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Settings):
    """Which model to run, and how.

    With `remote="local"`, every request goes through nnsight's serialiser but runs here.
    """

    name: Annotated[str, Flag("model")]
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit on the hub."""
    dtype: Annotated[str, Flag(choices=("auto", "float32", "bfloat16", "float16"))] = "auto"
    """The model's precision. auto is its own, where the hardware computes in that."""
    device: str = "auto"
    """Such as cpu, mps or cuda:0. auto takes CUDA's GPUs, or else Apple's, or else the CPU."""
    max_memory: str | None = None
    """Limits such as 0=20GiB,cpu=60GiB. The weights beyond them are offloaded to disk."""
    batch_size: Count | None = None
    """The most rows in a batch. By default, as many as fit in memory."""
    remote: bool | Literal["local"] = False
    """Run the model on NDIF."""
    remote_timeout: float = 1800
    """Seconds after which one remote request, with its retries, is given up."""
    backend: str = "nnsight"
    """The plugin that runs the model."""
    plain: bool = False
    """Use transformers' own weights, attention and generate, in place of psc's faster ways."""

    def __post_init__(self) -> None:
        """Only flags are checked. From Python, a plugin's backend may take other values."""

    @staticmethod
    def of(model: "str | ModelSpec | None", name: str = "") -> "ModelSpec":
        """A spec from a spec or a bare name. `name` stands in where neither gives one."""
        spec = (
            ModelSpec(**vars(model))
            if isinstance(model, ModelSpec)
            else ModelSpec(name=model or "")
        )
        return replace(spec, name=spec.name or name)


@dataclass(frozen=True, kw_only=True)
class _Relocated(ModelSpec):
    name: Annotated[str, Flag("model")] = ""
    """Where the store's model is, if it has moved."""


Model = str | ModelSpec
StoreModel = _Relocated | ModelSpec | str | None
"""For a stage that reads a store, which names its model itself."""
