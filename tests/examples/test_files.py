"""The examples on users' files. One process runs them all, since starting one costs the most."""

import json
import re

import numpy as np
import pytest

from tests.support import scan_files, scans
from tests.support.processes import python

pytestmark = pytest.mark.integration
ORIGIN = np.array([512_352.0, 5_412_352.0, 307.2])
RUNNER = """if True:
    import contextlib, io, json, runpy, sys, warnings

    warnings.simplefilter("always", UserWarning)
    results = {}
    for name, (example, *arguments) in json.loads(sys.argv[1]).items():
        text, status = io.StringIO(), 0
        with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
            try:
                module = "voxelops" if example == "scan" else f"examples.{example}"
                sys.argv[1:] = ["scan"] * (example == "scan") + arguments
                runpy.run_module(module, run_name="__main__")
            except SystemExit as stop:
                status = stop.code
        results[name] = status, text.getvalue()
    print(json.dumps(results))
"""


def room(seed=0, count=3000):
    """A floor and a wall, on odd millimetres, with colours, and with 3 and 40 as their labels."""
    rng = np.random.default_rng(seed)
    wall = rng.random(count) < 0.4
    xyz = rng.uniform(0, [4, 3, 2], (count, 3)) * np.where(wall[:, None], [1, 0, 1], [1, 1, 0])
    xyz = np.floor(xyz * 500) / 500 + 0.001
    xyz[0], wall[0] = 0.001, False
    return np.hstack([xyz, rng.integers(0, 256, (count, 3))]), np.where(wall, 40, 3)


def write(path, xyz, labels, kind="<f8"):
    label = "classification" if ".la" in path.name else "label"
    rows = np.rec.fromarrays([*xyz.T, labels], formats=[kind] * 3 + ["u1"], names=f"x,y,z,{label}")
    scan_files.write(path.parent, path.name, np.asarray(rows))


def write_files(folder):
    points, labels = room()
    xyz = points[:, :3] + ORIGIN
    np.save(folder / "map.npy", xyz)
    np.save(folder / "strays.npy", np.vstack([xyz, [[0, 0, 0], [np.inf, 0, 0]]]))
    np.save(folder / "millimetres.npy", points[:, :3] * 1000)
    for name in ("text.PLY", "binary.pcd", "a.laz", "a.csv"):
        write(folder / name, xyz, labels)
    write(folder / "little.ply", xyz, labels, "<f4")
    for name, values in {"six": points, "three": points[:, :3], "four": points[:, :4]}.items():
        np.float32(values).tofile(folder / f"{name}.bin")
    sweep = scans.simulated(64)
    np.float32(sweep).tofile(folder / "sweep.bin")

    for name in ("fields", "kitti/velodyne", "kitti/labels", "scannet/points", "unlabelled"):
        (folder / name).mkdir(parents=True)
    (folder / "scannet/semantic_mask").mkdir()
    for seed, name in enumerate(("a.laz", "little.ply", "binary.pcd")):
        points, labels = room(seed)
        write(folder / "fields" / name, points[:, :3] + ORIGIN + 100 * seed, labels)
        np.float32(points[:, :4]).tofile(folder / f"kitti/velodyne/{seed}.bin")
        instances = np.arange(len(labels)) << 16
        np.uint32(labels + instances).tofile(folder / f"kitti/labels/{seed}.label")
        np.float32(points).tofile(folder / f"scannet/points/{seed}.bin")
        labels[::7] = 0
        np.int64(labels).tofile(folder / f"scannet/semantic_mask/{seed}.bin")
        np.save(folder / f"unlabelled/{seed}.npy", points)


READ = ["map.npy", "text.PLY", "binary.pcd", "a.laz", "a.csv", "four.bin", "strays.npy"]
READ += ["six.bin --columns=6", "three.bin --columns=3"]
REFUSED = {
    "scan six.bin": "does not look like points with 4 float32 columns.*columns=6",
    "pillars six.bin": "columns=6",
    "segment scannet/points": "columns=6",
    "segment unlabelled": "0.npy has no labels",
    "segment kitti": "must hold two scans or more",
    "segment fields --voxel-size=9": "change --voxel-size",
    "segment fields --ignore=3 --ignore=40": "no point with a label that counts",
}
FOLDERS = ["fields", "kitti/velodyne", "scannet/points --columns=6 --ignore=0"]
OTHERS = ["scan little.ply", "scan millimetres.npy", "scan sweep.bin"]
OTHERS += ["pillars a.laz --steps=2", "pillars three.bin --columns=3 --steps=2"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each command line, its exit status, its output and whether it drew."""
    folder = tmp_path_factory.mktemp("files")
    write_files(folder)
    lines = [f"scan {file}" for file in READ] + [f"segment {f} --steps=30" for f in FOLDERS]
    commands = {}
    for number, line in enumerate([*lines, *REFUSED, *OTHERS]):
        example, file, *options = line.split()
        commands[line] = [example, str(folder / file), *options, f"--out={folder}/{number}.png"]
    results = json.loads(python("-c", RUNNER, json.dumps(commands), OMP_NUM_THREADS="1").stdout)
    return {
        line: (*results[line], (folder / f"{number}.png").exists())
        for number, line in enumerate(commands)
    }


def test_every_format_gives_the_same_voxels_at_map_coordinates(runs):
    millimetres = np.round(room()[0][:, :3] * 1000).astype(int)
    cells = len(np.unique(millimetres // [100, 100, 150], axis=0))
    for name in [f"scan {file}" for file in READ] + ["scan millimetres.npy"]:
        status, output, drew = runs[name]
        assert (status, drew) == (0, True), output
        assert f"voxelize: {cells:,} voxels" in output, output
        assert ("2 points are outside" if "strays" in name else ": 3,000 points") in output
    assert runs["scan sweep.bin"][0] == 0
    assert "float32 coordinates move in steps" in runs["scan little.ply"][1]


def test_pillars_are_the_same_at_map_coordinates(runs):
    far, near = (re.findall(r"off by (\S+)|in (\S+) pillars", runs[k][1]) for k in OTHERS[-2:])
    assert far[-1] == near[-1]
    assert float(far[0][0]) == pytest.approx(float(near[0][0]), abs=0.01)


def test_a_file_that_would_be_misread_is_refused(runs):
    for line, message in REFUSED.items():
        status, output, drew = runs[line]
        assert (status != 0, drew) == (True, False), line
        assert re.search(message, output), output


def test_segmentation_learns_from_a_folder(runs):
    for folder in FOLDERS:
        status, output, drew = runs[f"segment {folder} --steps=30"]
        assert (status, drew) == (0, True), output
        scores = re.search(r"mean IoU ([\d.]+): label 3 [\d.]+, label 40 [\d.]+\n", output)
        assert float(scores[1]) > 0.8, output
