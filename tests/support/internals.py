"""The only module of the tests that names anything private to voxelops."""

import weakref
from contextlib import contextmanager
from unittest import mock

from voxelops import _native, _sparse

CPU_MODULE, CUDA_MODULE = "voxelops._cpu", "voxelops._cuda"


def has_cuda():
    """Whether the cuda target is built. Asking does not load it."""
    return _native.has_cuda()


def use_isa(name):
    """Chooses the CPU's kernels, among `build_info()["instruction_sets"]`."""
    _native.cpu.use_isa(name)


def replace_cpu_module(module):
    """From now on, another build of the cpu target stands in for the installed one."""
    module.use_isa(_native.cpu.active_isa())
    _native.cpu = _native.modules["cpu"] = module


@contextmanager
def emulating(module, seed):
    """CPU tensors run the CUDA kernels of the emulated module, in the order that `seed` gives."""
    module.set_seed(seed)
    with mock.patch.dict(_native.modules, cpu=module):
        yield


def native_syncs(module):
    """How often the emulated module has waited for its device so far."""
    return module.syncs()


@contextmanager
def scratch_sizes():
    """Yields a list of the bytes of each piece of scratch memory that kernels then ask for."""
    sizes, allocate = [], _native._allocate

    def spy(device, size):
        sizes.append(size)
        return allocate(device, size)

    with mock.patch.object(_native, "_allocate", spy):
        yield sizes


@contextmanager
def maps_built():
    """Yields a list of weak references to the kernel maps that layers then build."""
    built, build = [], _sparse.build_map

    def spy(*args):
        built.append(weakref.ref(result := build(*args)))
        return result

    with mock.patch.object(_sparse, "build_map", spy):
        yield built


def exported_names(device_type):
    """What the native module of "cpu" or "cuda" exports."""
    return set(dir(_native.module_for(device_type)))


def ask_a_cpu_only_build_for_cuda():
    """Does what a CUDA tensor would, as if the cuda target had not been built."""
    unbuilt = mock.patch.object(_native, "has_cuda", return_value=False)
    with unbuilt, mock.patch.dict(_native.modules):
        _native.modules.pop("cuda", None)
        _native.module_for("cuda")
