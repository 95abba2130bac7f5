"""Spreads a model over devices and the disk, within the limits of `--max-memory`."""

from typing import Any

import torch
from accelerate import dispatch_model, infer_auto_device_map
from accelerate.utils import convert_file_size_to_int

from psc_core import PscError

Limits = dict[int | str, int]
"""Bytes by device. A GPU of CUDA's goes by its number."""


def memory_limits(text: str) -> Limits:
    """Read a value of `--max-memory`, such as `0=20GiB,cpu=60GiB`."""
    devices = ["cpu", "disk", *map(str, range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    limits: Limits = {}
    for item in text.split(","):
        name, _, size = (part.strip() for part in item.partition("="))
        try:
            limit = convert_file_size_to_int(size)
        except ValueError:
            raise PscError(
                f"Cannot read --max-memory {text}: write it like 0=20GiB,cpu=60GiB."
            ) from None
        name = name.lower().removeprefix("cuda:")
        if name not in devices:
            raise PscError(f"--max-memory names {name!r}, but there is only {', '.join(devices)}.")
        device = int(name) if name.isdigit() else name
        if device in limits:
            raise PscError(f"--max-memory names {name!r} twice. Give each device one limit.")
        limits[device] = limit
    return limits


def main_device(limits: Limits) -> str:
    """The device that computes. accelerate leaves out any that has no limit."""
    gpus = [device for device in limits if isinstance(device, int)]
    if gpus:
        return f"cuda:{min(gpus)}"
    return "mps" if "mps" in limits else "cpu"


def is_offloaded(module: Any) -> bool:
    return any(weight.device.type == "meta" for weight in module.parameters())


def spread(module: Any, limits: Limits | None, offload_folder: str) -> None:
    """Spread a model that is in the CPU's memory, as transformers would while loading it."""
    unsplittable = list(module._no_split_modules or ())
    places = infer_auto_device_map(module, limits, no_split_module_classes=unsplittable)
    dispatch_model(
        module, places, offload_dir=offload_folder, skip_keys=module._skip_keys_device_placement
    )
