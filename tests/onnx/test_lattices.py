"""Models on the MinkowskiEngine and torchsparse drop-ins as graphs, beside their eager runs."""

import pytest
import torch
from torch.nn import Sequential
from torch.testing import assert_close

import voxelops
from tests.support import sessions
from tests.support.networks import trained
from voxelops.compat import MinkowskiEngine as ME
from voxelops.compat import torchsparse
from voxelops.compat.MinkowskiEngine.modules.resnet_block import BasicBlock
from voxelops.compat.torchsparse import nn as spnn

pytestmark = pytest.mark.integration


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = Sequential(
            ME.MinkowskiConvolution(2, 8, 2, 2, dimension=3),
            ME.MinkowskiBatchNorm(8),
            BasicBlock(8, 8, dimension=3),
            ME.MinkowskiConvolution(8, 8, 3, 3, dimension=3),
        )
        self.up = Sequential(
            ME.MinkowskiConvolutionTranspose(8, 8, 3, 3, dimension=3),
            ME.MinkowskiConvolutionTranspose(8, 4, 2, 2, dimension=3),
        )

    def forward(self, features, coords):
        field = ME.TensorField(features, coords / torch.tensor([1, 1.5, 1.5, 1.5]))
        x = field.sparse()
        y = ME.cat(self.up(self.down(x)), x)
        return y.F, y.C, y.slice(field).F


class Generative(torch.nn.Module):
    """The steps of FCAF3D's and TR3D's necks."""

    def __init__(self):
        super().__init__()
        self.stem = Sequential(
            ME.MinkowskiConvolution(2, 4, 3, 2, dimension=3), ME.MinkowskiInstanceNorm(4)
        )
        self.pool, self.prune = ME.MinkowskiMaxPooling(2, 2, dimension=3), ME.MinkowskiPruning()
        self.grow = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3)
        self.means, self.spread = ME.MinkowskiGlobalAvgPooling(), ME.MinkowskiBroadcastAddition()

    def forward(self, features, coords):
        x = self.stem(ME.SparseTensor(features, coords))
        y = x + self.grow(self.pool(x))
        y = self.prune(y, y.C[:, 1] % 3 > 0)
        y = self.spread(y, means := self.means(y))
        return y.F, y.C, means.F, x.features_at_coordinates(y.C + torch.tensor([0, 0.5, 1, 0]))


class TorchSparse(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = Sequential(
            *(spnn.Conv3d(2, 8, 3), spnn.ReLU(), spnn.Conv3d(8, 8, 2, 2), spnn.BatchNorm(8)),
            *(spnn.Conv3d(8, 8, 3, 2), spnn.GroupNorm(2, 8)),
        )
        self.up = Sequential(
            spnn.Conv3d(8, 8, 3, 2, transposed=True), spnn.Conv3d(8, 4, 2, 2, transposed=True)
        )

    def forward(self, features, coords):
        x = torchsparse.SparseTensor(features, coords[:, [1, 2, 3, 0]])
        coarse = self.down(x)
        return torchsparse.cat([self.up(coarse), x]).F, coarse.C, spnn.GlobalMaxPool()(coarse)


def scan(count, batch_size=2, centre=0):
    """Rows around a centre, with duplicates."""
    cells = torch.randint(-9, 10, (count, 3)) + centre
    return torch.randn(count, 2), torch.cat([torch.randint(batch_size, (count, 1)), cells], 1).int()


def scans():
    return scan(3000), scan(500, 3, -59_000), scan(500, 1, 777), scan(1), scan(0)


@pytest.mark.parametrize(
    ("network", "frozen"), [(UNet, False), (UNet, True), (Generative, False), (TorchSparse, False)]
)
@torch.no_grad()
def test_a_file_takes_any_sites_and_batch_size(tmp_path, network, frozen):
    model = trained(network()).float()
    model = voxelops.freeze(model) if frozen else model
    voxelops.onnx.export(model, scan(200), tmp_path / "model.onnx")
    session = sessions.session(tmp_path / "model.onnx")
    for inputs in scans():
        assert_close(sessions.run(session, *inputs), model(*inputs), rtol=1e-5, atol=1e-5)
    with pytest.raises(Exception, match="from -60000 to 60000 in an exported model"):
        sessions.run(session, *scan(9, centre=-(10**6)))


@pytest.mark.parametrize("form", ["program", "compiled"])
@pytest.mark.parametrize("network", [UNet, Generative, TorchSparse])
@torch.no_grad()
def test_torchs_graphs_give_the_eager_results(network, form):
    model, rows = trained(network()).float(), {0: torch.export.Dim.DYNAMIC}
    if form == "program":
        graph = torch.export.export(model, scan(200), dynamic_shapes=[rows, rows]).module()
    else:
        torch.compiler.reset()
        graph = torch.compile(model, backend="aot_eager")
    for inputs in scans()[:2]:
        assert_close(graph(*inputs), model(*inputs))


class Counting(torch.nn.Module):
    def forward(self, features, coords):
        return torch.ones(len(ME.SparseTensor(features, coords)))


def test_the_length_of_a_sparse_tensor_stays_open(tmp_path):
    voxelops.onnx.export(Counting(), scan(200), tmp_path / "model.onnx")
    features, coords = scan(3000)
    (ones,) = sessions.run(sessions.session(tmp_path / "model.onnx"), features, coords)
    assert len(ones) == len(coords.unique(dim=0))


class Measured(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, features, coords):
        return self.network(features, coords), torch.ones(len(features))


@pytest.mark.parametrize("network", [UNet, TorchSparse])
@torch.no_grad()
def test_a_whole_network_may_ask_for_a_length(tmp_path, network):
    model, given = Measured(network()).eval(), scan(900)
    voxelops.onnx.export(model, scan(200), tmp_path / "model.onnx")
    found = sessions.run(sessions.session(tmp_path / "model.onnx"), *given)
    expected = torch.utils._pytree.tree_leaves(model(*given))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


class Strict(torch.nn.Module):
    def forward(self, features, coords):
        mode = ME.SparseTensorQuantizationMode.NO_QUANTIZATION
        return ME.SparseTensor(features, coords, tensor_stride=2, quantization_mode=mode).F


@pytest.mark.parametrize("form", ["onnx", "program"])
def test_each_run_checks_the_coordinates(tmp_path, form):
    features, coords = torch.randn(3, 2), torch.IntTensor([[0, -2, 4], [0, 2, 4], [1, 2, 6]])
    if form == "onnx":
        voxelops.onnx.export(Strict(), (features, coords), tmp_path / "model.onnx")
        session = sessions.session(tmp_path / "model.onnx")
        run = lambda *inputs: sessions.run(session, *inputs)[0]  # noqa: E731
    else:
        run = torch.export.export(Strict(), (features, coords)).module()
    for wrong, message in [
        (coords * torch.IntTensor([1, 1, 10**8]), "from -30000000 to 30000000 in an exported"),
        (coords - torch.IntTensor([1, 0, 0]), "batch indices from 0 on"),
        (coords + 1, "multiples of the tensor stride"),
        (coords.abs(), "able to merge duplicates"),
    ]:
        with pytest.raises(Exception, match=message):
            run(features, wrong)
    assert torch.equal(run(features, coords), features)
