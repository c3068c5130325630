"""What a program takes for granted, as `require` nodes. `torch.onnx` would drop it silently."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument
from torch.fx import Node

from voxelops._runtime import checks, torch_private
from voxelops._runtime.operators import count
from voxelops.onnx._operators import custom_node, op

aten = torch.ops.aten
_SIGNS = {
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"},
}

_library = torch.library.Library("voxelops_onnx", "DEF")
_library.define("require(Tensor holds, str message) -> Tensor")
_library.impl("require", lambda holds, _: holds.new_empty(0, dtype=torch.int64), "Meta")
# Passes remove what no output needs, so the checks hang on one until the last pass is over.
_library.define("carry(Tensor output, Tensor[] checks) -> Tensor")
_library.impl("carry", lambda output, _: torch.empty_like(output), "Meta")
# A size of which torch knows nothing, or it would take what it has assumed for the answer.
_library.define("length(Tensor given, int axis) -> SymInt")
torch.library.register_fake("voxelops_onnx::length", lambda *_: count(None), lib=_library)
_require, _carry, _length = (
    getattr(torch.ops.voxelops_onnx, name).default for name in ("require", "carry", "length")
)


def _translate(holds: Any, message: str) -> Any:
    scalar = op.Squeeze(op.Cast(op.Cast(holds, to=ir.DataType.BOOL), to=ir.DataType.INT64))
    return custom_node("require", [scalar], {"message": message}, 1)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    _require: _translate,
    _length: lambda given, axis: op.Squeeze(op.Shape(given, start=axis, end=axis + 1)),
    _carry: lambda output, checks: custom_node("carry", [output, *checks], {}, 1),
}


def keep_assumptions(program: ExportedProgram, needs_sites: bool) -> None:
    """Keeps assertions on values, and the branches that were taken on the inputs' sizes.

    Claims on counts that depend on the data only serve torch's tracing, and are left out unless the
    model `needs_sites`.
    """
    graph = program.graph
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for given in graph.find_nodes(op="placeholder"):
            for holds in _limits(given):
                _keep(holds)
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target in torch_private.VALUE_ASSERTIONS:
                graph.call_function(_require, (*node.args, "an assertion of the model failed")[:2])
            elif node.target is torch_private.SIZE_ASSERTION and isinstance(node.args[0], Node):
                _keep(node.args[0], needs_sites)
    if checked := graph.find_nodes(op="call_function", target=_require):
        (end,) = graph.find_nodes(op="output")
        results, specs = list(end.args[0]), program.graph_signature.output_specs
        at = max(at for at, spec in enumerate(specs) if isinstance(spec.arg, TensorArgument))
        with graph.inserting_before(end):
            carrier = graph.call_function(_carry, (results[at], checked))
        carrier.meta["val"] = results[at].meta["val"]
        results[at], specs[at].arg = carrier, TensorArgument(carrier.name)
        end.args = (tuple(results),)
    program.graph_module.recompile()


@contextlib.contextmanager
def checks_as_outputs(graph: ir.Graph) -> Iterator[None]:
    """For the last passes. ONNX Runtime runs a node whether or not an output needs it."""
    given = len(graph.outputs)
    for carrier in [node for node in graph if node.op_type == "carry"]:
        graph.outputs.extend(value for value in carrier.inputs[1:] if value is not None)
        carrier.resize_inputs(1)
        carrier.attributes.clear()
        carrier.domain, carrier.op_type, carrier.version = "", "Identity", None
    yield
    while len(graph.outputs) > given:
        graph.outputs.pop()


def _limits(given: Node) -> Iterator[Node]:
    """New nodes that compare an input's sizes with their bounds."""
    for axis, size in enumerate(getattr(given.meta["val"], "shape", ())):
        if isinstance(size, torch.SymInt):
            known = size.node.shape_env.bound_sympy(size.node.expr)
            for compare, limit in ((operator.ge, known.lower), (operator.le, known.upper)):
                if 0 < limit < checks.MAX_ROWS:
                    length = given.graph.call_function(aten.sym_size.int, (given, axis))
                    yield given.graph.call_function(compare, (length, int(limit)))


def _keep(holds: Node, counts: bool = False) -> None:
    claim = _text(holds)
    if claim is None and counts and _text(holds, any_tensor=True):
        claim = "inputs that leave active sites, since it branches on having none"
    if claim is not None:
        call = holds.graph.call_function
        tensor = call(aten.scalar_tensor.default, (_afresh(holds),), {"dtype": torch.bool})
        call(_require, (tensor, f"the model was exported for {claim}"))


def _afresh(value: Any) -> Any:
    if not isinstance(value, Node):
        return value
    if value.target is aten.sym_size.int:
        return value.graph.call_function(_length, value.args)
    return value.graph.create_node(value.op, value.target, tuple(map(_afresh, value.args)))


def _text(value: Any, nested: bool = False, any_tensor: bool = False) -> str | None:
    """An expression of the inputs' sizes as Python, or None if anything else enters it."""
    if not isinstance(value, Node):
        return str(value)
    if value.target is aten.sym_size.int:
        source: Any = value.args[0]
        known = any_tensor or source.op == "placeholder"
        return f"{source.name}.shape[{value.args[1]}]" if known else None
    if hasattr(value.target, "overloadpacket") or value.op != "call_function":
        return None
    parts = [text for arg in value.args if (text := _text(arg, True, any_tensor)) is not None]
    if len(parts) < len(value.args):
        return None
    name = getattr(value.target, "__name__", "")
    if name == "sym_not" and getattr(value.args[0], "target", None) is operator.eq:
        return parts[0][1:-1].replace(" == ", " != ")
    if name not in _SIGNS:
        return f"{name}({', '.join(parts)})"
    return ("({})" if nested else "{}").format(f" {_SIGNS[name]} ".join(parts))
