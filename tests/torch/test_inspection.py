"""What the profiler, the operation counter, `help` and editors see."""

import inspect

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

import voxelops
from tests.stored import interface
from tests.support import calls, references
from tests.support.networks import LIBRARIES, random_tensor

every_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)


def profiled(call):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        call()
    return [event.name for event in profiler.events() if event.name.startswith("voxelops::")]


@pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)
def test_the_profiler_shows_every_op(maker):
    function, arguments = maker(np.random.default_rng(0), 20)
    assert profiled(lambda: function(**arguments))


@pytest.mark.parametrize("devices", [("cpu", "meta"), ("meta", "cpu")])
def test_the_profiler_lets_no_mixed_devices_pass(devices):
    a, b = (torch.ones(3, 4, device=device) for device in devices)
    with profile(), pytest.raises(ValueError, match=f"b must be on {devices[0]} like a"):
        voxelops.box_iou(a, b)


@pytest.mark.parametrize("op", [voxelops.sparse_max_pool, voxelops.sparse_avg_pool])
def test_the_profiler_shows_pooling_on_a_given_map(op):
    x = random_tensor("cpu")
    mapped = voxelops.kernel_map(x.coords, x.spatial_shape, 2, 2)
    assert profiled(lambda: op(x.features, mapped))


@every_library
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_profiler_shows_a_layer_whose_map_is_cached(library, mode):
    layer = library.SubMConv3d(4, 4, 3).double()
    with mode():
        x = layer(random_tensor("cpu", library=library))
        assert profiled(lambda: layer(x))


@every_library
def test_the_profiler_shows_a_backward_pass(library):
    y = library.SubMConv3d(4, 4, 3, bias=False).double()(random_tensor("cpu", library=library))
    assert profiled(y.features.sum().backward)


def counted(call):
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def pairs(x, kind, stride):
    window = (3,) * 3, (stride,) * 3, (1,) * 3, (1,) * 3
    sizes = {"transposed": lambda n: 2 * n - 1, "regular": lambda n: (n + 1) // 2}.get(kind, int)
    _, table = references.kernel_map(x.coords, list(map(sizes, x.spatial_shape)), kind, *window)
    return int((table >= 0).sum())


@every_library
@pytest.mark.parametrize(
    ("name", "kind", "stride", "outputs", "groups"),
    [
        ("SubMConv3d", "submanifold", 1, 6, 1),
        ("SparseConv3d", "regular", 2, 6, 1),
        ("SparseConvTranspose3d", "transposed", 2, 6, 1),
        ("SparseConv3d", "regular", 2, 6, 2),
        ("SubMConv3d", "submanifold", 1, 4, 4),
    ],
)
def test_flops_of_a_convolution(library, name, kind, stride, outputs, groups):
    """Two operations for each weight of each pair. As in torch, a bias is free."""
    layer = getattr(library, name)(4, outputs, 3, stride, 1, groups=groups).double()
    x = random_tensor("cpu", library=library)
    forward = 2 * pairs(x, kind, stride) * 4 * outputs // groups
    with torch.no_grad():
        assert counted(lambda: layer(x)) == forward
    assert counted(lambda: layer(x).features.sum().backward()) == 2 * forward
    x.features.requires_grad_()
    assert counted(lambda: layer(x).features.sum().backward()) == 3 * forward


def test_flops_of_the_function():
    x, weight = random_tensor("cpu"), torch.ones(5, 4, 3, 3, 3).double()
    mapped = voxelops.kernel_map(x.coords, x.spatial_shape, 3, 2, 1)
    flops = counted(lambda: voxelops.sparse_conv(x.features, weight, mapped))
    assert flops == 2 * pairs(x, "regular", 2) * 4 * 5


def definitions(module):
    return {name: value for name, value in interface.members(module).items() if callable(value)}


every_module = pytest.mark.parametrize(
    "module", [module for module in interface.public_modules() if definitions(module)]
)


@every_module
def test_everything_public_has_a_docstring_of_its_own(module):
    assert [name for name, value in definitions(module).items() if not value.__doc__] == []


@every_module
def test_everything_public_has_source(module):
    def has_source(value):
        if inspect.isclass(value) and hasattr(inspect.getmodule(value), "__path__"):
            return True  # named by its package for pickles, so `inspect` looks in the wrong file
        try:
            # Functions may come from a factory, whose text has another name.
            return value.__name__ in inspect.getsource(value) or inspect.isfunction(value)
        except (OSError, TypeError):
            return False

    assert [name for name, value in definitions(module).items() if not has_source(value)] == []
