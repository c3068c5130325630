"""Reads the files of the releases, and compares results with theirs."""

import functools
import io
import json
import zipfile
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_flatten

HERE = Path(__file__).resolve().parent
RELEASES = sorted(path.parent.name for path in HERE.glob("v*/interface.json"))


@functools.cache
def described(release):
    return json.loads((HERE / release / "interface.json").read_text())


@functools.cache
def files(release, archive):
    with zipfile.ZipFile(HERE / release / f"{archive}.zip") as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def tensors(release, archive, name):
    return torch.load(io.BytesIO(files(release, archive)[name]), weights_only=True)


def every(archive, folder):
    """Runs a test with each `release`, and the `name` of each file that it has in the folder."""
    paths = [(release, path) for release in RELEASES for path in files(release, archive)]
    found = [(r, path.partition("/")[2]) for r, path in paths if path.startswith(f"{folder}/")]
    return pytest.mark.parametrize(("release", "name"), found)


def assert_as_released(actual, expected):
    """Floats may differ by the rounding of another order of summation, and nothing else may."""
    (actual, structure), (expected, released) = tree_flatten(actual), tree_flatten(expected)
    assert structure == released
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
        elif theirs.is_floating_point():
            scale = max([1, *theirs.abs().flatten().tolist()])
            torch.testing.assert_close(ours, theirs, rtol=0, atol=4e-6 * scale)
        else:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
