"""`examples/deploy/`, and the build's header, against a later ONNX Runtime's headers and library.

`VOXELOPS_ONNXRUNTIME` names the prefix under which those are installed.
"""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import voxelops
from build_tools.headers import third_party_headers
from build_tools.toolchain import compiler
from tests.support import ROOT, scans, sessions
from tests.support.processes import python

pytestmark = pytest.mark.integration
PREFIX = os.environ.get("VOXELOPS_ONNXRUNTIME")
needs_headers = pytest.mark.skipif(not PREFIX, reason="VOXELOPS_ONNXRUNTIME is not set")
DETECTS = importlib.util.find_spec("mmdet3d") or os.environ.get("VOXELOPS_REQUIRE_DETECTORS") == "1"


def export(folder, *commands):
    """Runs the example for each model, in one process. Returns the lines of its comparisons."""
    scans.scan("kitti.bin").numpy().tofile(scan := folder / "scan.bin")
    lists = [[name, str(folder / f"{name}.onnx"), str(scan), *flags] for name, *flags in commands]
    code = f"from examples.deploy.export import main\nfor argv in {lists}: main(argv)"
    compared = re.findall(r"(.*) differ from torch by (.*)", python("-c", code).stdout)
    assert all(float(error) <= 1e-4 for _, error in compared)
    return [shapes for shapes, _ in compared]


def test_the_models_match_torch_and_a_detector_runs_from_cpp(tmp_path):
    detectors = [["second"], ["pointpillars"]] if DETECTS else []
    lines = export(tmp_path, ["unet", "--freeze"], ["pointnet"], *detectors)
    count = len(scans.scan("kitti.bin"))
    assert lines[:6] == [
        f"scan.bin: logits [{count}, 4]",
        "an empty scan: logits [0, 4]",
        f"scan.bin: logits [1, {count}, 3]",
        "three scenes of 500 points: logits [3, 500, 3]",
        "no scene: logits [0, 500, 3]",
        "an empty scene: logits [1, 0, 3]",
    ]
    if not DETECTS:
        pytest.skip("the others match, but the detectors need .ci/install-detectors")
    counts = [int(re.search(r"boxes \[(\d+), 7\]", line)[1]) for line in lines[6:]]
    assert [count > 0 for count in counts] == [True, False] * 2
    if not PREFIX:
        pytest.skip("the detectors match, but the program needs VOXELOPS_ONNXRUNTIME")

    source, build = ROOT / "examples" / "deploy", tmp_path / "build"
    subprocess.check_call(["cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={PREFIX}"])
    subprocess.check_call(["cmake", "--build", build])
    (tmp_path / "empty.bin").touch()
    (tmp_path / "cut.bin").write_bytes(bytes(17))
    model, files = tmp_path / "pointpillars.onnx", ["scan.bin", "empty.bin", "cut.bin"]
    command = [build / "detect", voxelops.onnx.library_path(), model, *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "cut.bin is not a whole number" in done.stderr) == (1, True)
    first, _, *rows, last = done.stdout.splitlines()
    assert first.startswith(f"scan.bin: {counts[2]} boxes")
    assert last == "empty.bin: 0 boxes among 0 points"
    boxes, scores, labels, _ = sessions.run(sessions.session(model), scans.scan("kitti.bin"))
    expected = torch.cat([labels[:, None], scores[:, None], boxes], 1)
    np.testing.assert_allclose(np.loadtxt(rows, ndmin=2), expected, rtol=1e-4, atol=0.006)


@needs_headers
def test_the_table_goes_on_as_in_a_later_release(tmp_path):
    def printed(headers):
        flags = ["-std=c++17", "-w", f"-I{ROOT / 'include'}", f"-I{headers}"]
        source, program = Path(__file__).parent / "interface.cc", tmp_path / "interface"
        subprocess.run([*compiler(), *flags, source, "-o", program], check=True)
        return [int(word) for word in subprocess.check_output([program]).split()]

    ours, *our_places = printed(third_party_headers())
    theirs, *their_places = printed(next(Path(PREFIX).rglob("onnxruntime_c_api.h")).parent)
    assert ours < theirs
    assert our_places == their_places
