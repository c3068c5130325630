"""A survey labelled in tiles, by ranks or after a kill has the labels of the whole scene."""

import subprocess
import sys
import time

import laspy
import numpy as np
import pytest

from tests.support import ROOT, scans
from tests.support.processes import python, torchrun
from tests.support.scan_files import ORIGIN, write_las

pytestmark = pytest.mark.integration
WHOLE = """if True:
    import sys, pathlib, laspy, numpy as np, torch
    from examples import segment, segmenter

    folder = pathlib.Path(sys.argv[1])
    xyz = torch.from_numpy(np.vstack([laspy.read(folder / f"survey/{n}.laz").xyz for n in "abc"]))
    torch.manual_seed(0)
    model = segment.street_model()
    segment.train(model, [segment.simulated(0)], 3)
    model.classes = [2, 6, 20, 31]
    model.network.head.bias.data.zero_()  # so that every class turns up
    model.save(folder / "model.pt")
    model.network = segment.voxelops.freeze(model.network.eval())
    np.save(folder / "whole.npy", np.array(model.classes)[model(xyz, xyz[:, :0]).argmax(1)])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One street in two files, cut through its middle, and a file without points."""
    folder = tmp_path_factory.mktemp("survey")
    (folder / "survey").mkdir()
    (folder / "survey/notes.txt").write_text("windy")
    xyz = scans.simulated(512)[:, :3].astype(np.float64) * [2, 2, 1]
    for name, rows in zip("abc", (xyz[:, 0] < 1.3, xyz[:, 0] > 1e9, xyz[:, 0] >= 1.3), strict=True):
        write_las(
            folder / f"survey/{name}.laz", np.rec.fromarrays((xyz[rows] + ORIGIN).T, names="x,y,z")
        )
    python("-c", WHOLE, folder)
    return folder


def arguments(folder, target):
    options = "--max-points=6000", f"--out={folder / 'out.png'}"
    return folder / "model.pt", folder / "survey", folder / target, *options


def assert_whole(folder, target):
    wanted = np.load(folder / "whole.npy")
    found = [laspy.read(folder / target / f"{name}.laz").classification for name in "abc"]
    assert len(set(wanted)) > 1
    np.testing.assert_array_equal(np.concatenate(found), wanted)
    assert not (folder / f"{target}.work").exists()
    assert (folder / "out.png").read_bytes().startswith(b"\x89PNG")


def test_two_ranks(folder):
    output = torchrun("examples.label", *arguments(folder, "ranks"))
    assert int(output.split(" tiles")[0].split()[-1]) > 3
    assert_whole(folder, "ranks")


def test_a_killed_run_goes_on(folder):
    command = [sys.executable, "-m", "examples.label", *arguments(folder, "killed")]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        while not (folder / "killed.work/tile-1.npz").exists():
            assert first.poll() is None
            time.sleep(0.002)
        first.kill()
    assert "going on from" in python(*command[1:]).stdout
    assert_whole(folder, "killed")


def test_the_source_is_never_the_target(folder):
    assert (
        "must not be SOURCE"
        in python("-m", "examples.label", *arguments(folder, "survey"), status=1).stderr
    )
