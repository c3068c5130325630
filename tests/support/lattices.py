"""The rules of MinkowskiEngine and torchsparse, on dicts from coordinates to features."""

import importlib
import importlib.util
import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close


def libraries(name):
    """Fixture parameters: the drop-in, and the peer where installed, which checks the tests."""
    spec = importlib.util.find_spec(name)
    installed = spec is not None and spec.origin is not None and "voxelops" not in spec.origin
    return [f"voxelops.compat.{name}", *([name] if installed else [])]


def load(path, device):
    if not path.startswith("voxelops") and device.type != "cpu":
        pytest.skip("the peer is compared on the CPU")
    return importlib.import_module(path)


def random_rows(count=70, ndim=3, stride=1, seed=0, channels=2, reach=4):
    """Distinct rows of batch index and position around the origin, and their features."""
    rng = np.random.default_rng(seed)
    rows = np.hstack(
        [rng.integers(0, 2, (count, 1)), rng.integers(-reach + 1, reach, (count, ndim))]
    )
    rows = rng.permutation(np.unique(rows, axis=0)) * [1, *np.broadcast_to(stride, ndim)]
    return torch.tensor(rows).int(), torch.tensor(rng.normal(size=(len(rows), channels)))


def table(coords, features):
    found = dict(zip(map(tuple, coords.tolist()), features.cpu(), strict=True))
    assert len(found) == len(coords)
    return found


def offsets(axes, x_fastest):
    if x_fastest:
        return [(0, *offset[::-1]) for offset in itertools.product(*axes[::-1])]
    return [(0, *offset) for offset in itertools.product(*axes)]


def moved(site, offset, sign=1):
    return tuple(a + sign * b for a, b in zip(site, offset, strict=True))


def floored(sites, stride):
    steps = (1, *stride)
    return {tuple(int(a // s * s) for a, s in zip(site, steps, strict=True)) for site in sites}


def reached(sites, kernel, stride):
    """Every site plus every offset, where that lies on the stride."""
    sums = {moved(site, offset) for site in sites for offset in kernel}
    return sums & floored(sums, stride)


def windows(inputs, outputs, kernel, transposed=False):
    """For each output, the (offset's number, features) of the inputs that it reads."""
    sign = -1 if transposed else 1
    return {
        site: [
            (k, inputs[at]) for k, o in enumerate(kernel) if (at := moved(site, o, sign)) in inputs
        ]
        for site in outputs
    }


def convolved(inputs, outputs, kernel, weight, bias, transposed=False):
    weight, bias = weight.cpu().view(len(kernel), *weight.shape[-2:]), bias.cpu().view(-1)
    found = windows(inputs, outputs, kernel, transposed)
    return {site: sum((f @ weight[k] for k, f in read), bias) for site, read in found.items()}


def assert_same(actual, expected, *leaves):
    """The same sites in any order, the same features, and the same gradients."""
    assert sorted(actual) == sorted(expected)
    both = [torch.stack([found[site] for site in sorted(actual)]) for found in (actual, expected)]
    assert_close(*both)
    if leaves:
        assert_close(*(torch.autograd.grad(y.sin().sum(), leaves, retain_graph=True) for y in both))
