"""The examples on users' files. One process runs them all, since starting one costs the most."""

import json
import re

import laspy
import numpy as np
import pytest

from tests.support import scans
from tests.support.processes import python

pytestmark = pytest.mark.integration
ORIGIN = np.array([512_345.0, 5_412_345.0, 300.0])
RUNNER = """if True:
    import contextlib, io, json, runpy, sys, warnings

    warnings.simplefilter("always", UserWarning)
    results = {}
    for name, (example, *arguments) in json.loads(sys.argv[1]).items():
        text, status = io.StringIO(), 0
        with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
            try:
                runpy.run_module(f"examples.{example}")["main"](arguments)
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
    xyz[0], wall[0] = 0, False
    return np.hstack([xyz, rng.integers(0, 256, (count, 3))]), np.where(wall, 40, 3)


def table(xyz, labels, kind):
    rows = np.rec.fromarrays([*xyz.T, labels], formats=[kind] * 3 + ["<i4"])
    return rows, "".join(f"{x:.3f} {y:.3f} {z:.3f}\t{label} \n" for x, y, z, label in rows).encode()


def write_ply(path, xyz, labels, form="binary_little_endian", kind="double"):
    rows, text = table(xyz, labels, {"double": "<f8", "float": "<f4"}[kind])
    head = ["ply", f"format {form} 1.0", f"element vertex {len(xyz)}"]
    head += [*(f"property {kind} {axis}" for axis in "xyz"), "property int label", "end_header\n"]
    path.write_bytes("\n".join(head).encode() + (text if form == "ascii" else rows.tobytes()))


def write_pcd(path, xyz, labels, form="binary"):
    rows, text = table(xyz, labels, "<f8")
    head = ["VERSION 0.7", "FIELDS x y z label", "SIZE 8 8 8 4", "TYPE F F F I", "COUNT 1 1 1 1"]
    head += [f"WIDTH {len(xyz)}", "HEIGHT 1", f"POINTS {len(xyz)}", f"DATA {form}\n"]
    path.write_bytes("\n".join(head).encode() + (text if form == "ascii" else rows.tobytes()))


def write_las(path, xyz, labels):
    cloud = laspy.create(point_format=6, file_version="1.4")
    cloud.header.offsets, cloud.header.scales = ORIGIN - 7, [0.001] * 3
    cloud.x, cloud.y, cloud.z = xyz.T
    cloud.classification = labels
    cloud.write(path)


def write_files(folder):
    points, labels = room()
    xyz = points[:, :3] + ORIGIN
    np.save(folder / "map.npy", xyz)
    np.save(folder / "strays.npy", np.vstack([xyz, [[0, 0, 0], [np.inf, 0, 0]]]))
    np.save(folder / "millimetres.npy", points[:, :3] * 1000)
    write_ply(folder / "map.ply", xyz, labels)
    write_ply(folder / "text.PLY", xyz, labels, "ascii")
    write_ply(folder / "single.ply", xyz, labels, kind="float")
    write_pcd(folder / "map.pcd", xyz, labels)
    write_pcd(folder / "text.pcd", xyz, labels, "ascii")
    write_las(folder / "map.las", xyz, labels)
    write_las(folder / "map.laz", xyz, labels)
    for suffix, record in (("ply", 28), ("pcd", 28), ("las", 30), ("laz", 30)):
        whole = (folder / f"map.{suffix}").read_bytes()
        (folder / f"cut.{suffix}").write_bytes(whole[: -10 * record])
        (folder / f"junk.{suffix}").write_bytes(b"12345")
    for name, values in {"six": points, "three": points[:, :3], "four": points[:, :4]}.items():
        np.float32(values).tofile(folder / f"{name}.bin")
    np.float32(points[:, :4]).tofile(folder / "four.pcd.bin")
    points[:, :4].tofile(folder / "double.bin")
    sweep = scans.simulated(64)
    np.float32(sweep).tofile(folder / "sweep.bin")

    for name in ("fields", "kitti/velodyne", "kitti/labels", "scannet/points", "unlabelled"):
        (folder / name).mkdir(parents=True)
    (folder / "scannet/semantic_mask").mkdir()
    for seed, (suffix, write) in enumerate(
        {"laz": write_las, "ply": write_ply, "pcd": write_pcd}.items()
    ):
        points, labels = room(seed)
        write(folder / f"fields/{seed}.{suffix}", points[:, :3] + ORIGIN + 100 * seed, labels)
        np.float32(points[:, :4]).tofile(folder / f"kitti/velodyne/{seed}.bin")
        instances = np.arange(len(labels)) << 16
        np.uint32(labels + instances).tofile(folder / f"kitti/labels/{seed}.label")
        np.float32(points).tofile(folder / f"scannet/points/{seed}.bin")
        labels[::7] = 0
        np.int64(labels).tofile(folder / f"scannet/semantic_mask/{seed}.bin")
        np.save(folder / f"unlabelled/{seed}.npy", points)


READ = ["map.npy", "map.ply", "text.PLY", "map.pcd", "text.pcd", "map.las", "map.laz", "four.bin"]
READ += ["six.bin --columns=6", "three.bin --columns=3", "strays.npy"]
REFUSED = {
    "scan six.bin": "does not look like points with 4 float32 columns.*--columns 6",
    "scan three.bin": "--columns 3",
    "scan four.pcd.bin": "with 5 float32 columns.*--columns 4",
    "scan double.bin": "If it holds float32 values",
    "scan six.bin --columns=7": "not a whole number of points with 7",
    "scan six.bin --columns=0": "at least 3",
    "scan map.ply --columns=4": "is for .bin files",
    "scan cut.pcd": "holds 2,990 points, but its header says 3,000",
    "scan cut.las": "holds 2,990 points, but its header says 3,000",
    "scan cut.ply": "not a readable .ply",
    "scan cut.laz": "not a readable .laz",
    **{f"scan junk.{end}": f"not a readable .{end}" for end in ("ply", "pcd", "las", "laz")},
    "pillars six.bin": "--columns 6",
    "segment scannet/points": "--columns 6",
    "segment unlabelled": "0.npy has no labels",
    "segment kitti": "must hold two scans or more",
    "segment fields --voxel-size=9": "lower --voxel-size",
    "segment fields --ignore=3 --ignore=40": "no point with a label that counts",
}
FOLDERS = ["fields", "kitti/velodyne", "scannet/points --columns=6 --ignore=0"]
OTHERS = ["scan single.ply", "scan millimetres.npy", "scan sweep.bin"]
OTHERS += ["pillars map.laz --steps=2", "pillars three.bin --columns=3 --steps=2"]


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
    assert "from 512345.000, 5412345.000, 300.000" in runs["scan map.laz"][1]
    assert runs["scan sweep.bin"][0] == 0
    assert "rounds them to steps of 0.5" in runs["scan single.ply"][1]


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
