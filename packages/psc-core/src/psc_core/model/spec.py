"""Which model to run, and how."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from psc_core.base.errors import PscError
from psc_core.base.fields import Flag
from psc_core.base.settings import Count, Settings


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Settings):
    """Which model to run, and how.

    With `remote="local"`, every request goes through nnsight's serialiser but runs here.
    """

    name: Annotated[str, Flag("model")]
    """Use this model: a name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """Take the model at this branch, tag or commit of the hub."""
    chat_template: Annotated[str | None, Flag(metavar="NAME|FILE")] = None
    """Use this chat template in place of the model's own: a Jinja file, another of the tokeniser's,
    such as tool_use, or smollm2-tools or smollm3-tools. Later commands take it from the store."""
    dtype: Annotated[str, Flag(choices=("auto", "float32", "bfloat16", "float16"))] = "auto"
    """Run the model in this precision. With auto it is the model's own, if the hardware computes in
    that."""
    device: str = "auto"
    """Run the model here, such as on cpu, mps or cuda:0. With auto it takes CUDA's GPUs, or else
    Apple's, or else the CPU."""
    max_memory: str | None = None
    """Limit the memory on each device, as in 0=20GiB,cpu=60GiB. The weights beyond that are kept on
    disk. It goes with --device auto."""
    batch_size: Count | None = None
    """Put at most this many texts in a batch. The default is as many as fit in memory."""
    remote: bool | Literal["local"] = False
    """Run the model on NDIF."""
    remote_timeout: float = 1800
    """Give up a remote request, with its retries, after this many seconds."""
    backend: str = "nnsight"
    """Have this plugin run the model."""
    plain: bool = False
    """Use transformers' own weights, attention and generate, in place of psc's faster ways."""

    def __post_init__(self) -> None:
        """Skip the checks of `Settings`: from Python, a plugin's backend may take other values."""

    @staticmethod
    def of(model: "str | ModelSpec | None", name: str = "") -> "ModelSpec":
        """A spec from a user's spec or a bare name. `name` stands in where neither gives one."""
        if isinstance(model, ModelSpec):
            spec = ModelSpec(**vars(model))
        else:
            spec = ModelSpec(name=model or "")
        spec = replace(spec, name=spec.name or name)
        if spec.backend == ModelSpec.backend:  # A plugin's backend has rules of its own.
            spec.require_compatible()
            spec._require_effective()
        return spec

    def with_template(self, recorded: str | None) -> "ModelSpec":
        """The spec with the template that a `ModelInfo` has recorded, unless it names one."""
        return replace(self, chat_template=self.chat_template or recorded)

    def require_compatible(self) -> None:
        """Raise if `max_memory` contradicts another setting."""
        if self.max_memory and self.remote:
            raise PscError(
                "--max-memory cannot take effect with --remote, where the host places the model. "
                "Leave it out."
            )
        if self.max_memory and self.device != "auto":
            raise PscError(
                f"--max-memory cannot take effect with --device {self.device}, which gets the "
                "whole model. Leave one of them out."
            )

    def _require_effective(self) -> None:
        """Raise if a setting could have no effect."""
        if self.remote and self.plain:
            raise PscError(
                "--plain cannot take effect with --remote, which has no faster ways to turn off. "
                "Leave it out."
            )
        if not self.remote and self.remote_timeout != ModelSpec.remote_timeout:
            raise PscError("--remote-timeout cannot take effect without --remote. Add that.")
        if not self.remote_timeout > 0:
            raise PscError("--remote-timeout must be more than 0 seconds.")
        if self.revision and self.name and Path(self.name).is_dir():
            raise PscError(
                f"--revision cannot take effect, since {self.name} is a folder. Leave it out, or "
                "name the model on the hub."
            )


@dataclass(frozen=True, kw_only=True)
class _Relocated(ModelSpec):
    """A spec whose name may be left out."""

    name: Annotated[str, Flag("model")] = ""
    """Find the store's model here, if it has moved."""


Model = str | ModelSpec
StoreModel = _Relocated | ModelSpec | str | None
"""For a stage that reads a store, which names its model itself."""
