"""Networks and their inputs, from `voxelops.nn` or from the spconv drop-in."""

import numpy as np
import torch

import voxelops.compat.spconv.pytorch as spconv
from tests.support import references
from voxelops import SparseTensor, nn

LIBRARIES = {"native": nn, "drop-in": spconv}
BACKBONE_SHAPE = (41, 1600, 1408)


def keyed(library, key):
    """The keyword by which the drop-in's layers name a map."""
    return {} if library is nn else {"indice_key": key}


def sparse(library, *arguments):
    return (SparseTensor if library is nn else spconv.SparseConvTensor)(*arguments)


def random_tensor(device, shape=(9, 8, 7), channels=4, count=60, seed=0, library=nn):
    coords = references.random_sites(np.random.default_rng(seed), shape, count)
    features = torch.randn(len(coords), channels).double()
    return sparse(library, features.to(device), coords.to(device), shape, 2)


def unet(library=nn):
    """For `random_tensor`. The first five layers go down two steps, and the rest come back."""
    first, second = keyed(library, "first"), keyed(library, "second")
    return library.SparseSequential(
        library.SubMConv3d(4, 5, 3),
        library.SparseConv3d(5, 6, 3, 2, 1, **first),
        torch.nn.BatchNorm1d(6),
        torch.nn.ReLU(inplace=True),
        library.SparseMaxPool3d(2, **second),
        library.SparseConv3d(6, 6, 1),
        library.SparseInverseConv3d(6, 6, 2, **second),
        library.SparseInverseConv3d(6, 3, 3, **first),
    ).double()


def second_backbone(library):
    """The sparse layers of the SECOND detector, for KITTI's voxels on `BACKBONE_SHAPE`."""
    convs = [library.SubMConv3d(n, 16, 3, bias=False, **keyed(library, "top")) for n in (4, 16)]
    for width, padding in ((32, 1), (64, 1), (64, (0, 1, 1))):
        key = keyed(library, f"after {len(convs)}")
        convs.append(library.SparseConv3d(convs[-1].out_channels, width, 3, 2, padding, bias=False))
        convs += [library.SubMConv3d(width, width, 3, bias=False, **key) for _ in range(2)]
    convs.append(library.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False))
    blocks = [(conv, torch.nn.BatchNorm1d(conv.out_channels), torch.nn.ReLU()) for conv in convs]
    return library.SparseSequential(*(layer for block in blocks for layer in block))


class BasicBlock(nn.SparseModule):
    """A residual block with its own `forward`, as detection libraries write them."""

    def __init__(self, library, cin, cout):
        super().__init__()
        self.conv1, self.norm1 = library.SubMConv3d(cin, cout, 3), torch.nn.BatchNorm1d(cout)
        self.conv2, self.norm2 = library.SubMConv3d(cout, cout, 3), torch.nn.BatchNorm1d(cout)
        self.relu, self.downsample = torch.nn.ReLU(inplace=True), None

    def forward(self, x):
        identity = x.features
        assert identity.dim() == 2
        out = self.conv1(x)
        out = self.conv2(out.with_features(self.relu(self.norm1(out.features))))
        out = out.with_features(self.norm2(out.features))
        if self.downsample is not None:
            identity = self.downsample(x).features
        return out.with_features(self.relu(out.features + identity))


def residual_net(library):
    """For `random_tensor`, with six convolutions."""
    return library.SparseSequential(
        *(library.SubMConv3d(4, 8, 3), torch.nn.BatchNorm1d(8), torch.nn.ReLU()),
        BasicBlock(library, 8, 8),
        library.SparseConv3d(8, 10, 3, 2, 1, bias=False),
        nn.Residual(library.SubMConv3d(10, 18, 3), library.SubMConv3d(10, 18, 1)),
    ).double()


def trained(model):
    """In float64 and eval mode, with normalisations that are not the identity."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            for values in (module.running_mean, module.running_var, *module.parameters()):
                values.data.uniform_(0.2, 1)
    return model.double().eval()
