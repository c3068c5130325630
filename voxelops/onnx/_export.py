"""From a model to its file, through `torch.export` and `torch.onnx`."""

import contextlib
import inspect
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, TensorArgument

try:
    import onnx_ir as ir
    import onnxscript.optimizer
    from onnx_ir.passes import common as passes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"exporting to ONNX needs {error.name}: pip install onnx onnxscript", name=error.name
    ) from None

from voxelops import __version__, _kernels
from voxelops._runtime.torch_private import pytree, schema
from voxelops.onnx import _assumptions, _operators
from voxelops.onnx._capture import capture, checked_axes

_OPSET = 18


def write(
    model: torch.nn.Module,
    args: tuple[Tensor, ...],
    path: Path,
    dynamic_axes: Sequence[Sequence[int]] | None,
) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a Module, got {type(model).__name__}")
    axes = checked_axes(args, dynamic_axes)
    try:
        inspect.signature(model.forward).bind(*args)
    except TypeError as error:
        raise TypeError(f"args must suit {type(model).__name__}.forward: {error}") from None
    if path.is_dir():
        raise IsADirectoryError(f"path must name a file, got the folder {path}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"path must be in a folder that exists, got {path}")
    program, needs_sites = capture(model, args, axes)
    _check_results(type(model).__name__, program)
    _assumptions.keep_assumptions(program, needs_sites)
    converted = _convert(type(model).__name__, program)
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        ir.save(converted, draft := Path(folder, "draft.onnx"))
        draft.replace(path)


def _convert(name: str, program: ExportedProgram) -> ir.Model:
    try:
        with _quietly():
            exported = torch.onnx.export(
                program,
                dynamo=True,
                opset_version=_OPSET,
                custom_translation_table=_translations(name, program),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise NotImplementedError(f"{name} cannot be exported: {_reason(error)}") from error
    assert exported is not None
    model: ir.Model = exported.model
    _refuse_changes(name, exported.exported_program)
    _name_axes(model.graph)
    with _assumptions.checks_as_outputs(model.graph):
        _optimize(model)
    _name_values(model.graph, program)
    _clear_notes(model)
    model.producer_name, model.producer_version = "voxelops", __version__
    return model


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch warns that torchvision is missing, of a None, and about its own use of its classes."""
    logger = logging.getLogger("torch.onnx")
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        yield


def _check_results(name: str, program: ExportedProgram) -> None:
    """A None among them is left out, as drop-ins often return one."""
    given = [spec.arg for spec in program.graph_signature.output_specs]
    given = [arg for arg in given if getattr(arg, "value", arg) is not None]
    if not given:
        raise NotImplementedError(f"{name} cannot be exported: it returns no tensor")
    for arg in given:
        if not isinstance(arg, TensorArgument):
            found = repr(arg.value) if isinstance(arg, ConstantArgument) else "a size"
            raise NotImplementedError(
                f"{name} cannot be exported: it must return only tensors, got {found}"
            )


def _translations(name: str, program: ExportedProgram) -> dict[Any, Callable[..., Any]]:
    table = {**_assumptions.TRANSLATIONS, torch.ops.aten.sort.stable: _operators.stable_sort}
    for op in _kernels.PUBLIC:
        packet = getattr(torch.ops.voxelops, op)
        for overload in (getattr(packet, kind) for kind in packet.overloads()):
            table[overload] = _operators.translation(schema(overload))
    for node in program.graph.nodes:
        if node.target in table and schema(node.target).is_mutable:
            raise NotImplementedError(
                f"{name} cannot be exported: {node.target.name()} changes its arguments, and the "
                "values of an ONNX graph never change"
            )
    return table


def _reason(error: BaseException) -> str:
    """The op that failed, and the first cause, without torch's advice to its own developers."""
    op = None
    while error.__cause__ is not None:
        op = re.search(r"target=([\w.]+)", str(error)) or op
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0]
    return f"ONNX has no translation of {op[1]} ({cause})" if op else cause


def _refuse_changes(name: str, program: Any) -> None:
    signature = program.graph_signature
    for changed in signature.buffers_to_mutate.values():
        raise NotImplementedError(
            f"{name} cannot be exported: it changes its buffer {changed}, and an ONNX model keeps "
            "nothing between runs"
        )


def _name_axes(graph: ir.Graph) -> None:
    """Each its own name. Under one name, the check that two are equal would be folded away."""
    for given in graph.inputs:
        sizes = enumerate(given.shape or ())
        given.shape = ir.Shape(
            [n if isinstance(n, int) else f"{given.name}_{at}" for at, n in sizes]
        )


def _optimize(model: ir.Model) -> None:
    """Folds constants, and merges maps that were built twice on the same sites.

    onnxscript's rewriting rules are left out: they take `x + 1e-8` for `x`.
    """
    passes.InlinePass()(model)
    # It has no way to evaluate our operators.
    onnxscript.optimizer.fold_constants(model, should_fold=lambda n: False if n.domain else None)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedFunctionsPass(),  # type: ignore[no-untyped-call]
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)


def _name_values(graph: ir.Graph, program: ExportedProgram) -> None:
    spec = program.call_spec.out_spec
    assert spec is not None
    tree = pytree.tree_unflatten(range(spec.num_leaves), spec)
    results = next(iter(program.graph.find_nodes(op="output"))).args[0]
    names = [
        "_".join(re.findall(r"\w+", pytree.keystr(keys)))
        for (keys, _), result in zip(pytree.tree_flatten_with_path(tree)[0], results, strict=True)
        if isinstance(result, torch.fx.Node)
    ]
    names = [name if name[:1].isalpha() else f"output_{name}".rstrip("_") for name in names]
    taken = {value.name for value in graph.inputs}
    wanted = {}
    for value, name in zip(graph.outputs, names, strict=True):
        while name in taken:
            name = f"output_{name}"
        taken.add(name)
        wanted[value] = name
    inner = [*graph.initializers.values(), *(v for node in graph for v in node.outputs)]
    for value in inner:
        if value.name in taken:
            value.name = f"{value.name}/inner"
    for value, name in wanted.items():
        value.name = name


def _clear_notes(model: ir.Model) -> None:
    """torch's notes hold the paths and the source lines of the exporting machine."""
    graph = model.graph
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    values = [*graph.inputs, *graph.initializers.values(), *(v for n in nodes for v in n.outputs)]
    parts: list[Any] = [graph, *nodes, *values]
    for part in parts:
        part.metadata_props.clear()
