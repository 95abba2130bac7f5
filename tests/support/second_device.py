"""A second device that needs no hardware. Its tensors wrap the CPU's, and it is as strict as MPS.

It refuses to mix its tensors with the CPU's, has no float64, and can be told to run out of memory.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map

NAME = "lazy"
"""A device type that torch knows, and that nothing here uses."""
products = Counter()
"""How many matrix products ran on it, by the width of their result."""
limits = {"rows": None}
traffic = Counter()
"""How often the CPU `waits` for it, and how many `copies` it makes of its own tensors."""
aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.addmm_.default, aten.linear.default)
_MIXING = (
    aten.copy_.default,
    aten.index.Tensor,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        if inner.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        with torch.inference_mode(inner.is_inference()):
            wrapper = torch.Tensor._make_wrapper_subclass(
                cls,
                inner.shape,
                inner.stride(),
                inner.storage_offset(),
                dtype=inner.dtype,
                device=NAME,
            )
        wrapper.held = inner
        return wrapper

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def tolist(self):
        traffic["waits"] += 1
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), settings=None):
        settings = dict(settings or {})
        for leaf in tree_leaves((arguments, settings)) if operation not in _MIXING else ():
            if type(leaf) is not cls and isinstance(leaf, torch.Tensor) and leaf.dim():
                raise RuntimeError(f"{operation} got tensors on the CPU and on {NAME}.")
        leaves = settings.get("device") is not None and settings["device"].type == "cpu"
        if settings.get("dtype") == torch.float64:
            raise TypeError("This device cannot convert to float64, even for the CPU.")
        traffic["waits"] += leaves or _waits(operation, arguments)
        traffic["copies"] += operation is aten.copy_.default
        if "device" in settings:
            settings["device"] = torch.device("cpu")
        plain, named = tree_map(lambda x: x.held if type(x) is cls else x, (arguments, settings))
        result = operation(*plain, **named)
        if operation in _PRODUCTS:
            products[result.shape[-1]] += 1
            if limits["rows"] and result.numel() // result.shape[-1] > limits["rows"]:
                raise torch.OutOfMemoryError(f"{NAME} is out of memory.")
        if operation._schema.is_mutable:
            return settings.get("out", arguments[0])
        return (
            result
            if leaves
            else tree_map(lambda x: cls(x) if isinstance(x, torch.Tensor) else x, result)
        )


def _waits(operation, arguments):
    """As on CUDA: for a value, for a shape that depends on values, and for a blocking transfer."""
    if operation in (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default):
        return True
    tensors = [
        leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor) and leaf.dim()
    ]
    mixed = operation in _MIXING and any(type(leaf) is not Elsewhere for leaf in tensors)
    return mixed and not (operation is aten.copy_.default and any(arguments[2:]))


def _made_on_the_cpu(operation):
    def make(*arguments, **settings):
        return Elsewhere(operation(*arguments, **settings | {"device": torch.device("cpu")}))

    return make


_library = torch.library.Library("aten", "IMPL", "Lazy")
for _one in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
):
    _library.impl(_one, _made_on_the_cpu(_one))


def _copy(source, target, non_blocking=False):
    traffic["waits"] += bool(source.numel()) and not non_blocking
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


_library.impl("_copy_from", _copy)
