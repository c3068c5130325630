"""`python -m tests.stored.write_inference v2` stores frozen and int8 models for later builds."""

import argparse
import io
import pickle

import torch

import voxelops as vx
import voxelops.compat.spconv.pytorch as spconv
from tests.stored.releases import HERE
from tests.stored.write import saved, write_archive
from tests.support.networks import random_tensor, trained
from voxelops import nn
from voxelops.compat import MinkowskiEngine as me
from voxelops.compat import torchsparse
from voxelops.compat.MinkowskiEngine.modules.resnet_block import BasicBlock

SHAPE = (5, 4, 4)


def _layers(library):
    first = library.SubMConv3d(8, 8, 3), torch.nn.BatchNorm1d(8), torch.nn.ReLU()
    return library.SparseSequential(*first, nn.Residual(library.SubMConv3d(8, 8, 1)))


# How each library's model is made, and its tensor from features and coordinates.
LIBRARIES = {
    "nn": (lambda: _layers(nn), lambda *rows: vx.SparseTensor(*rows, SHAPE, 2)),
    "spconv": (lambda: _layers(spconv), lambda *rows: spconv.SparseConvTensor(*rows, SHAPE, 2)),
    "minkowski": (lambda: BasicBlock(8, 8, dimension=3), me.SparseTensor),
    "torchsparse": (
        lambda: torch.nn.Sequential(torchsparse.nn.Conv3d(8, 4), torchsparse.nn.BatchNorm(4)),
        lambda features, coords: torchsparse.SparseTensor(features, coords.roll(-1, 1)),
    ),
}


def made(name, inputs):
    kind, library = name.split(".")
    model, tensor = trained(LIBRARIES[library][0]()).float(), LIBRARIES[library][1](*inputs)
    return vx.freeze(model) if kind == "frozen" else vx.quantize(model, [tensor])


def result(name, model, inputs):
    y = model(LIBRARIES[name.split(".")[1]][1](*inputs))
    return y.F if hasattr(y, "F") else y.features


def _program(model, inputs):
    rows = {0: torch.export.Dim.DYNAMIC}
    x = LIBRARIES["nn"][1](*inputs)
    program = torch.export.export(model, (x,), dynamic_shapes=[[rows, rows]])
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    program.example_inputs = None
    torch.export.save(program, buffer := io.BytesIO())
    return buffer.getvalue()


def _files():
    torch.manual_seed(0)
    x = random_tensor("cpu", SHAPE, 8, 30)
    inputs = x.features.float(), x.coords
    yield "inputs", saved(inputs)
    yield "torch", torch.__version__.partition("+")[0]
    for name in (f"{kind}.{library}" for kind in ("frozen", "int8") for library in LIBRARIES):
        model = made(name, inputs)
        yield f"pickles/{name}", pickle.dumps(model, protocol=4)
        yield f"states/{name}", saved(model.state_dict())
        yield f"results/{name}", saved(result(name, model, inputs))
        if name.endswith(".nn"):
            yield f"programs/{name}", _program(model, inputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("name", help="a new one, since a release's files never change")
    path = HERE / "inference" / f"{parser.parse_args().name}.zip"
    if path.exists():
        parser.error(f"{path} exists")
    torchsparse.use("1.4")  # as the tests do
    files = dict(_files())
    path.parent.mkdir(exist_ok=True)
    write_archive(path, files)
