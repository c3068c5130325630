"""The only module of the tests that names anything private to voxelops."""

import importlib
import weakref
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch

from voxelops import _check, _kernels, _tune
from voxelops._ops import stacked as stacked
from voxelops._ops.scatter import checked_index as checked_index
from voxelops._runtime import cache, extensions, memory, native
from voxelops.compat._hook.imports import EXTENSIONS, OVERLAYS
from voxelops.compat._kitti import rotate_iou_gpu_eval as rotate_iou_gpu_eval
from voxelops.compat.mmcv import _sparse_layers as mmcv_layers  # noqa: F401
from voxelops.compat.pytorch3d import _compiled as pytorch3d_extension  # noqa: F401
from voxelops.compat.torchsparse import _versions
from voxelops.compat.torchsparse.nn import conv_config
from voxelops.inference import blocks, proxies, tracing
from voxelops.sparse import coordinates

CPU_MODULE, CUDA_MODULE = "voxelops._cpu", "voxelops._cuda"
kernels = _kernels
REUSES_PAGES = memory.limit > 0


def has_cuda():
    """Whether the cuda target is built. Asking does not load it."""
    return extensions.has_cuda()


def use_isa(name):
    """Chooses the CPU's kernels, among `build_info()["instruction_sets"]`."""
    native.cpu.use_isa(name)


def cache_limit(size):
    """A context with `VOXELOPS_CACHE_MIB` at that many bytes."""
    return mock.patch.object(memory, "limit", size)


@contextmanager
def scratch_sizes():
    """Yields a list of the bytes of each large piece of scratch memory that kernels ask for."""
    sizes, empty = [], torch.empty

    def spy(shape, **options):
        if options.get("dtype") == torch.uint8:
            sizes.append(shape[0])
        return empty(shape, **options)

    with mock.patch.object(torch, "empty", spy), cache_limit(0):
        yield sizes


@contextmanager
def maps_built():
    """Yields a list of weak references to the kernel maps that layers then build."""
    built, build = [], coordinates.build_map

    def spy(*args):
        result = build(*args)
        built.append(weakref.ref(result[0]))
        return result

    with mock.patch.object(coordinates, "build_map", spy):
        yield built


def weak_sites(x):
    """A weak reference to what holds a sparse tensor's cached maps."""
    return weakref.ref(x.sites)


def exported_names(device_type):
    """What the native module of "cpu" or "cuda" exports."""
    return set(dir(native.module_for(device_type)))


def ask_a_cpu_only_build_for_cuda():
    """Does what a CUDA tensor would, as if the cuda target had not been built."""
    with mock.patch.object(extensions, "has_cuda", return_value=False):
        extensions.load.__wrapped__("cuda")


def pretend_scope(stream, capture=0):
    """CPU tensors count as being on this CUDA stream, and inside this capture unless it is 0."""
    return mock.patch.object(cache, "stream_key", return_value=(stream, capture))


@contextmanager
def layouts_derived():
    """Yields a list with an entry for each private layout, such as a plan, that ops then make."""
    with mock.patch.object(native, "remember", wraps=cache.remember) as remember:
        yield remember.call_args_list


def cacheable(tensor):
    """A copy beside which ops keep their private layouts."""
    cache.mark_cacheable(kept := tensor.clone())
    return kept


def drop_in(path):
    """What `install()` would put into the peer's module at this path."""
    source, names = OVERLAYS.get(path) or (EXTENSIONS[path], ())
    ours = vars(importlib.import_module(source))
    return SimpleNamespace(**{name: ours[name] for name in names} or ours["FUNCTIONS"])


def call_the_cuda_module():
    """Starts an op of the cuda target on device 0, without asking torch for a GPU."""
    native.module_for("cuda").count_bits(1, 0, 0, torch.zeros(0, dtype=torch.int32))


def native_calls(call, device_type="cpu"):
    """A context in which each native op is `call(its name, the real one, *its arguments)`.

    The thread count, the device's index and the stream come before the op's own arguments.
    """
    module = native.module_for(device_type)

    class Changed:
        def __getattr__(self, name):
            return lambda *args: call(name, getattr(module, name), *args)

    if device_type == "cpu":
        return mock.patch.object(native, "cpu", Changed())
    return mock.patch.object(native, "module_for", return_value=Changed())


def native_results(change, device_type="cpu"):
    """A context in which each native op returns `change(its name, its results)`."""
    return native_calls(lambda name, real, *args: change(name, real(*args)), device_type)


def check(device, entered, rows, only=None):
    """The status of `python -m voxelops check` on that device, inside the context `entered()`."""
    cases = [case for case in _check.all_cases(rows) if only is None or case.name in only]

    def outcome(*arguments):
        with entered():
            return _check.running.outcome(*arguments)

    with mock.patch.multiple(_check, all_cases=lambda _: cases, outcome=outcome):
        return _check.report([torch.device(device)], rows)


@contextmanager
def forced_variant(names):
    """What `VOXELOPS_VARIANT` does to the CUDA convolution."""
    module = extensions.load("cuda")
    before = module.force_variants(names)
    try:
        yield
    finally:
        module.force_variants(before)


def last_choice():
    """The latest CUDA convolution's problem, the variant that ran, and all that suited it."""
    return extensions.load("cuda").last_choice()


def tune(log, milliseconds):
    """Tunes the log's problems, as if each variant took `milliseconds(its name)`."""
    with mock.patch.object(_tune, "_milliseconds") as timer:
        timer.side_effect = lambda _: milliseconds(last_choice()[1])
        _tune.tune(_tune.logged_problems(log))


def tracer_that_drops_relu():
    return mock.patch.object(proxies, "_relu", lambda x: x)


def tracer_that_drops_layers():
    add = tracing.Trace.add
    return mock.patch.object(
        tracing.Trace, "add", lambda t, run, x, **named: x if t.nodes else add(t, run, x, **named)
    )


def without_the_check_of_traces():
    return mock.patch.object(
        blocks.Plan, "check", lambda plan, _: setattr(plan, "is_trusted", True)
    )


def restart_torchsparse(monkeypatch):
    """As in a new process without `VOXELOPS_TORCHSPARSE`, until the test ends."""
    monkeypatch.delenv(_versions.VARIABLE, raising=False)
    monkeypatch.setattr(_versions, "_chosen", _versions._at_start())
    monkeypatch.setattr(conv_config, "_global", None)
