"""The examples, run as their users run them."""

import importlib.util
import re

import numpy as np
import pytest

from tests.support import scans
from tests.support.processes import python, torchrun

pytestmark = pytest.mark.integration
POINTS = np.float32(
    [[1.02, 1.02, 0.02, 0, 0], [1.04, 1.04, 0.04, 0, 0], [9, 9, 1, 0, 0], [np.nan] * 5]
)


@pytest.fixture
def picture(tmp_path):
    return tmp_path / "out.png"


def is_png(path):
    return path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["a.bin", "$b_$.pcd.bin", "C.NPY", "empty.bin", None])
def test_scan(tmp_path, picture, name):
    arguments = ["--out", picture]
    if name:
        arguments.append(tmp_path / name)
        with open(tmp_path / name, "wb") as file:
            if name == "C.NPY":
                np.save(file, np.asfortranarray(POINTS[:, :3], np.float64))
            elif name != "empty.bin":
                file.write(POINTS[:, : 5 if ".pcd" in name else 4].tobytes())
    counts = {None: r"[\d,]{6} voxels", "empty.bin": " 0 voxels"}.get(name, " 2 voxels keep 3 ")
    assert re.search(counts, python("-m", "voxelops", "scan", *arguments).stdout)
    assert is_png(picture)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.bin", "whole number of points"), ("a.npy", "not a NumPy file"), ("a.e57", "must end in")],
)
def test_scan_refuses_bad_files(tmp_path, picture, name, message):
    (tmp_path / name).write_bytes(b"12345")
    done = python("-m", "voxelops", "scan", tmp_path / name, "--out", picture, status=1)
    assert message in done.stderr
    assert not picture.exists()


def test_segmentation_learns(picture):
    output = python("-m", "examples.segment", "--steps=40", "--scans=4", "--out", picture).stdout
    floats, int8 = map(float, re.findall(r"mean IoU ([\d.]+)", output))
    assert floats > 0.5
    assert int8 > floats - 0.01
    assert is_png(picture)


def test_boxes_are_found(tmp_path, picture):
    options = "--steps=80", "--streets=8", "--onnx", tmp_path / "a.onnx", "--out", picture
    output = python("-m", "examples.find_boxes", *options).stdout
    assert float(re.search(r"car: held-out AP ([\d.]+)", output)[1]) > 0.3
    assert is_png(picture)
    assert (tmp_path / "a.onnx").exists()


def test_pointnet_learns(picture):
    output = python("-m", "examples.pointnet", "--steps=80", "--out", picture).stdout
    assert float(re.search(r"accuracy ([\d.]+)", output)[1]) > 0.7
    assert is_png(picture)


def test_distributed_training_learns():
    lines = torchrun("examples.distributed", "--steps=6").splitlines()
    assert float(lines[-1].split()[-1]) < float(lines[0].split()[-1])


def test_boxes_are_fitted(picture):
    output = python("-m", "examples.fit_boxes", "--output", picture).stdout
    assert float(re.search(r"After: mean IoU ([\d.]+)", output)[1]) > 0.97
    assert is_png(picture)


def test_pillars_learn(tmp_path, picture):
    scan = scans.simulated(128)
    scan[0] = np.nan
    np.save(tmp_path / "scan.npy", scan)
    done = python("-m", "examples.pillars", tmp_path / "scan.npy", "--steps=8", "--out", picture)
    first, last = map(float, re.findall(r"off by (\S+)", done.stdout))
    assert last < first
    assert is_png(picture)


def test_a_batch_of_pillars_equals_its_clouds():
    code = """if True:
        import runpy, torch
        from tests.support.scans import simulated

        example = runpy.run_module("examples.pillars")
        clouds = [torch.from_numpy(simulated(32, seed=seed)) for seed in (0, 1)]
        encoder = example["PillarEncoder"](example["GRID"], 4)
        together, alone = encoder(clouds), torch.cat([encoder([cloud]) for cloud in clouds])
        torch.testing.assert_close(together, alone)
        print(int(together.count_nonzero()))
    """
    assert int(python("-c", code).stdout) > 0


@pytest.mark.skipif(not importlib.util.find_spec("mmdet3d"), reason="mmdet3d is not installed")
def test_detection():
    output = python("-m", "examples.detect", "--model", "pointpillars").stdout
    assert int(re.search(r"VoxelNet found (\d+) boxes", output)[1]) > 0
