"""torch's operators as nodes of the operator set. `codegen/bindings/onnx.py` is the other side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import evaluator, opset18

DOMAIN, VERSION = "ai.voxelops", 1
# Its annotations describe scripted functions, not the values of a trace.
op: Any = opset18


def translation(schema: Any) -> Callable[..., Any]:
    """What `torch.onnx` calls for the op of this schema."""

    def translate(*args: Any) -> Any:
        inputs, attributes = [], {}
        for argument, value in zip(schema.arguments, args, strict=True):
            kind = str(argument.type)
            if argument.name == "constant":  # a session knows which of its tensors are
                attributes[argument.name] = 1
            elif kind in ("bool", "str"):
                attributes[argument.name] = value if kind == "str" else int(value)
            else:
                inputs.append(value if value is None or "Tensor" in kind else _numbers(value, kind))
        return custom_node(schema.name.partition("::")[2], inputs, attributes, len(schema.returns))

    return translate


def custom_node(
    name: str, inputs: Sequence[Any], attributes: Mapping[str, Any], results: int
) -> Any:
    settings = ir.convenience.convert_attributes({**attributes, "version": VERSION})
    made = ir.Node(DOMAIN, name, inputs, settings, num_outputs=results, version=VERSION)
    evaluator.default().nodes.append(made)  # type: ignore[attr-defined]
    return made.outputs[0] if results == 1 else made.outputs


def stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """`torch.onnx` lacks it, and the drop-ins need it. `TopK` breaks ties by the lower index."""
    axis, keys = dim % len(x.shape), x
    if x.dtype.is_floating_point():
        keys = op.Where(op.IsNaN(x), _constant(np.inf, x.dtype), x)
    _, order = op.TopK(keys, op.Shape(x, start=axis, end=axis + 1), axis=axis, largest=descending)
    return op.GatherElements(x, order, axis=axis), order


def _numbers(value: Any, kind: str) -> Any:
    """An int64 or float64 scalar or list. Sizes that the graph computes are values already."""
    real = "float" in kind or (kind == "number" and isinstance(value, float))
    dtype = ir.DataType.DOUBLE if real else ir.DataType.INT64
    if isinstance(value, ir.Value):
        return op.Cast(op.Reshape(value, _constant([], ir.DataType.INT64)), to=dtype)
    if isinstance(value, Sequence) and any(isinstance(item, ir.Value) for item in value):
        return op.Concat(*(op.Unsqueeze(_numbers(item, kind), [0]) for item in value), axis=0)
    return _constant(value, dtype)


def _constant(value: Any, dtype: ir.DataType) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, dtype.numpy())))
