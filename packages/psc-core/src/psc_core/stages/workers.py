"""The settings that share a stage's parts among processes: shards, and Ray."""

import re
from dataclasses import dataclass
from typing import Annotated

from psc_core.base.errors import PscError
from psc_core.base.fields import Flag
from psc_core.base.settings import Count, Settings


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise PscError(f"The setting shard: {text!r} is not of the form I/N.")
    return int(match[1]), int(match[2])


def _spell_shard(shard: tuple[int, int]) -> str:
    index, count = shard
    return f"{index}/{count}"


_SHARD = Flag(metavar="I/N", parse=_parse_shard, spell=_spell_shard)


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    """Who does the parts of a stage. By default, this process does them all."""

    shard: Annotated[tuple[int, int], _SHARD] = (0, 1)
    """Do only every Nth part, from the Ith. I may run from 0 to N - 1, or from 1 to N."""
    ray: Annotated[str | None, Flag(metavar="ADDRESS")] = None
    """Do the work on this Ray cluster, whose nodes must all see the output's folder."""
    ray_gpus: float = 1
    """Give each Ray worker this many GPUs, if the cluster has any."""
    part_size: Count | None = None
    """Save the work after at most so many rows. All processes on one output must use the same."""

    def __post_init__(self) -> None:
        super().__post_init__()
        index, count = self.shard
        if not 0 <= index <= count or count < 1:
            raise PscError(f"There is no shard {index}/{count}: I/N needs I from 0 to N.")
        if self.ray_gpus != Workers.ray_gpus and not self.ray:
            raise PscError("--ray-gpus cannot take effect without --ray. Leave that out.")


ALONE = Workers()
