"""An int8 layer's weight. torch would truncate the floats that are copied into a plain one."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from voxelops._runtime import checks, torch_private
from voxelops._runtime.torch_private import pytree

_EDITED = (
    "an int8 layer's weight counts multiples of weight_steps up to 127, and cannot follow this "
    "edit; use load_state_dict, or edit the float model and quantize it again"
)


class Int8Weight(Parameter):
    """It refuses such an edit, as do its `data` and its other views. Files hold plain ones."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch_private.foreach_copy:
            return [target.copy_(source) for target, source in zip(*args[:2], strict=True)]
        with torch_private.without_subclasses():
            is_watched = torch.compiler.is_compiling() or torch_private.is_transforming()
            name, target = func.__name__, kwargs.get("out", args[0] if args else None)
            if is_watched or not isinstance(target, Int8Weight) or target.is_meta:
                return func(*args, **kwargs)
            storage, in_place = target.untyped_storage(), name.endswith("_") and name[-2] != "_"
            if in_place or name == "__setitem__" or "out" in kwargs:
                return _edit(target, func, args, kwargs)
            out = func(*args, **kwargs)
            if name == "numpy":
                out.flags.writeable = False

            def guarded(one: Any) -> Any:
                is_view = type(one) is Tensor and one.untyped_storage() is storage
                return _View(one, False) if is_view and one.dtype is torch.int8 else one

            return pytree.tree_map(guarded, out)

    def __reduce_ex__(self, protocol: Any) -> Any:
        with torch_private.without_subclasses():
            return Parameter(self.detach(), False).__reduce_ex__(protocol)


class _View(Int8Weight):
    def __reduce_ex__(self, protocol: Any) -> Any:
        with torch_private.without_subclasses():
            return self.detach().__reduce_ex__(protocol)


def _edit(target: Tensor, func: Any, args: Any, kwargs: Any) -> Any:
    """Floats that the caller has cast, and products that wrap, no longer reach 127."""
    whole = target.new_empty(0).set_(target.untyped_storage())
    before = whole.clone()
    out = func(*args, **kwargs)
    others = [v for v in (*args, *kwargs.values()) if v is not target]
    given = [torch.as_tensor(v) for v in others if isinstance(v, (float, Tensor))]
    has_floats = any(t.is_floating_point() and t.any() for t in given)
    parts = [t for t in given if t.dtype is torch.int8 and func.__name__ != "mul_"]  # not masks
    if func.__name__ in ("copy_", "__setitem__") and isinstance(args[-1], Tensor):
        parts = [] if args[-1].is_floating_point() else [args[-1]]
    has_steps = whole.equal(before) or all(t.abs().max() == 127 for t in (whole, *parts))
    if has_floats or not has_steps:
        whole.copy_(before)
        raise ValueError(_EDITED)
    return out


def check_rounded(weight: Tensor) -> None:
    """For a weight that has taken the place of the layer's own, as any may in a graph."""
    if weight.dtype is not torch.int8:
        raise ValueError(_EDITED)
    checks.holds(weight.abs().max().int() == 127, _EDITED)  # ONNX Runtime compares no int8
