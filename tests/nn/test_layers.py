import pickle

import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import references
from tests.support.networks import random_tensor, unet
from voxelops import SparseTensor, nn


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        ("SubMConv", "Conv", (4, 6, 3, 1, 2, 2, 2)),
        ("SparseConv", "Conv", (4, 6, 3, 2, 1)),
        ("SparseConv", "Conv", (4, 6, 3, 1, "same", 1, 1, False)),
        ("SparseConvTranspose", "ConvTranspose", (4, 6, 3, 2, 1, 1, 2, True, 2)),
    ],
)
def test_a_layer_equals_its_torch_twin(device, ndim, ours, theirs, arguments):
    x = random_tensor(device, (9, 8, 7)[:ndim], count=12)
    twin = getattr(torch.nn, f"{theirs}{ndim}d")(*arguments).to(device, torch.float64)
    layer = getattr(nn, f"{ours}{ndim}d")(*arguments, device=device, dtype=torch.float64)
    assert layer.weight.abs().max() <= twin.weight[0].numel() ** -0.5
    layer.load_state_dict(twin.state_dict())
    y, dense = layer(x), twin(x.dense())
    assert y.spatial_shape == dense.shape[2:]
    assert_close(y.features, references.sample(dense, y.coords))


def test_four_dimensions(device):
    x = random_tensor(device, (4, 4, 4, 4))
    stack = nn.SparseSequential(
        nn.SubMConv4d(4, 2, 3),
        nn.SparseAvgPool4d(2),
        nn.SparseInverseConv4d(2, 2, 2),
        nn.SparseMaxPool4d(2),
        nn.SparseConvTranspose4d(2, 2, 2, 2),
        nn.SparseConv4d(2, 3, 2),
        nn.ToDense(),
    )
    assert stack.to(device, torch.float64)(x).shape == (2, 3, 3, 3, 3, 3)


def test_inverse_layers_undo_the_strided_ones_in_turn(device):
    x = random_tensor(device, (8, 8, 8))
    y = unet().to(device)(x)
    assert torch.equal(y.coords, x.coords)
    assert y.spatial_shape == x.spatial_shape
    with pytest.raises(ValueError, match="no strided layer left"):
        nn.SparseInverseConv3d(3, 3, 3).to(device, torch.float64)(y)


def test_inverse_layer_equals_a_transposed_convolution_at_the_old_sites(device):
    x = random_tensor(device, (9, 9, 9))
    down = nn.SparseConv3d(4, 5, 3, 2, 1, device=device, dtype=torch.float64)(x)
    twin = torch.nn.ConvTranspose3d(5, 2, 3, 2, 1).to(device, torch.float64)
    layer = nn.SparseInverseConv3d(5, 2, 3, 2, 1).to(device, torch.float64)
    layer.load_state_dict(twin.state_dict())
    assert_close(layer(down).features, references.sample(twin(down.dense()), x.coords))
    with pytest.raises(ValueError, match=r"kernel_size must be \(3, 3, 3\)"):
        nn.SparseInverseConv3d(5, 2, 2)(down)
    down.coords[:, 0] = 1 - down.coords[:, 0]
    assert_close(layer(down).features, references.sample(twin(down.dense()), x.coords))
    down.batch_size = 3
    with pytest.raises(ValueError, match="no strided layer left to undo"):
        layer(down)


def test_global_pooling(device):
    x = random_tensor(device)
    x.batch_size = 3
    samples = [x.features[x.coords[:, 0] == b] for b in range(2)] + [0 * x.features[:1]]
    assert_close(nn.SparseGlobalMaxPool()(x), torch.stack([s.amax(0) for s in samples]))
    assert_close(nn.SparseGlobalAvgPool()(x), torch.stack([s.mean(0) for s in samples]))


def test_empty_input_gives_every_parameter_a_zero_gradient(device):
    model = unet().to(device)
    model(random_tensor(device, count=0)).features.sum().backward()
    for parameter in model.parameters():
        assert torch.equal(parameter.grad, torch.zeros_like(parameter))


def test_a_block_that_holds_sparse_layers_gets_the_sparse_tensor():
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.SubMConv3d(4, 4, 3).double()

        def forward(self, x):
            return x + self.conv(x)

    x, block = random_tensor("cpu"), Residual()
    assert_close(nn.SparseSequential(block)(x).features, x.features + block.conv(x).features)


def test_voxelize_layer():
    grid, points = voxelops.VoxelGrid((1, 1), (0, 0, 3, 3)), torch.rand(40, 3) * 3
    layer = pickle.loads(pickle.dumps(nn.Voxelize(grid, 2, 5, reduce="mean")))
    assert_close(tuple(layer(points)), tuple(voxelops.voxelize(points, grid, 2, 5, reduce="mean")))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: SparseTensor(x.features[1:], x.coords, (9, 8, 7), 2), ValueError, "60 rows"),
        (lambda x: x.with_features(x.features[0]), ValueError, r"shape \[N, C\]"),
        (lambda x: nn.SubMConv2d(4, 4, 3)(x), ValueError, "2 spatial axes"),
        (lambda x: nn.SubMConv3d(4, 4, 3)(x.features), TypeError, "must be a SparseTensor"),
        (lambda x: nn.SubMConv3d(4, 4, 3)(x), TypeError, "weight must be torch.float64"),
        (lambda x: nn.SubMConv3d(4, 4, 2), ValueError, "must be odd"),
        (lambda x: nn.SparseConv3d(4, 6, 3, groups=4), ValueError, "divide out_channels 6"),
        (lambda x: nn.SparseConv3d(4, 4, 3, 2, "same"), ValueError, "stride 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(random_tensor("cpu"))
