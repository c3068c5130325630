"""ONNX Runtime's sessions, and graphs written by the manual's rules without the exporter."""

import functools

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

import voxelops
from build_tools.onnx import build_operators
from codegen.core.target import Target
from tests import ptxsim
from tests.support import backends

DOMAIN = "ai.voxelops"
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


@functools.cache
def library(provider="CPUExecutionProvider"):
    """The simulator needs one that links CUDA's shared runtime."""
    if provider == "CPUExecutionProvider" or not ptxsim.ACTIVE:
        return voxelops.onnx.library_path()
    with backends.build_lock():
        return str(build_operators(list(Target)))


def session(model, path=None, threads=1, optimize=True, provider=PROVIDERS["cpu"], fallback=True):
    """Without `fallback`, a node that the provider leaves to the CPU is an error."""
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(path or library(provider)))
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not fallback:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    opened = onnxruntime.InferenceSession(source, options, providers=[provider])
    assert opened.get_providers()[0] == provider
    return opened


def run(opened, *tensors):
    feeds = {i.name: t.numpy() for i, t in zip(opened.get_inputs(), tensors, strict=True)}
    return [torch.from_numpy(result) for result in opened.run(None, feeds)]


def element(dtype):
    name = {torch.float32: "FLOAT", torch.float64: "DOUBLE"}.get(dtype, str(dtype)[6:].upper())
    return getattr(onnx.TensorProto, name)


def constant(name, tensor):
    flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
    raw = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
    return helper.make_tensor(name, element(tensor.dtype), tensor.shape, raw, raw=True)


def typed(name, dtype):
    return helper.make_tensor_value_info(name, element(dtype), None)


def model_of(nodes, inputs, outputs, constants=(), inner=()):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, constants, value_info=inner)
    versions = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=10)


def one_node(schema, args, dtypes):
    """A call of one of torch's operators, on constants. bfloat16 results come as float32."""
    names, constants, attributes = [], [], {"version": 1}
    for argument, value in zip(schema.arguments, args, strict=True):
        kind = str(argument.type)
        if kind in ("bool", "str"):
            attributes[argument.name] = value
            continue
        names.append("" if value is None else argument.name)
        if isinstance(value, torch.Tensor):
            constants.append(constant(argument.name, value))
        elif value is not None:
            real = "float" in kind or isinstance(value, float)
            numbers = np.array(value, np.float64 if real else np.int64)
            constants.append(numpy_helper.from_array(numbers, argument.name))
    results = [f"result{at}" for at in range(len(dtypes))]
    name = schema.name.partition("::")[2]
    nodes, outputs = [helper.make_node(name, names, results, domain=DOMAIN, **attributes)], []
    inner = []
    for result, dtype in zip(results, dtypes, strict=True):
        if dtype == torch.bfloat16:
            inner.append(typed(result, dtype))
            nodes.append(
                helper.make_node("Cast", [result], [f"{result}f"], to=element(torch.float32))
            )
            result, dtype = f"{result}f", torch.float32
        outputs.append(typed(result, dtype))
    return model_of(nodes, [], outputs, constants, inner)
