import re

import numpy as np
import pytest

from examples import scan, segment

pytestmark = pytest.mark.integration
POINTS = np.float32(
    [[1.02, 1.02, 0.02, 0, 0], [1.04, 1.04, 0.04, 0, 0], [9, 9, 1, 0, 0], [np.nan] * 5]
)


@pytest.mark.parametrize("name", ["a.bin", "$b_$.pcd.bin", "C.NPY", "empty.bin", None])
def test_scan(tmp_path, capsys, name):
    arguments = ["--out", str(tmp_path / "out.png")]
    if name:
        arguments.append(str(tmp_path / name))
        with open(tmp_path / name, "wb") as file:
            if name == "C.NPY":
                np.save(file, np.asfortranarray(POINTS[:, :3], np.float64))
            elif name != "empty.bin":
                file.write(POINTS[:, : 5 if ".pcd" in name else 4].tobytes())
    scan.main(arguments)
    counts = {None: r"[\d,]{6} voxels", "empty.bin": " 0 voxels"}.get(name, " 2 voxels keep 3 ")
    assert re.search(counts, capsys.readouterr().out)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.bin", "whole number of points"), ("a.npy", "not a NumPy file"), ("a.ply", "must end in")],
)
def test_scan_refuses_bad_files(tmp_path, capsys, name, message):
    (tmp_path / name).write_bytes(b"12345")
    with pytest.raises(SystemExit):
        scan.main([str(tmp_path / name), "--out", str(tmp_path / "out.png")])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.png").exists()


def test_segmentation_learns(tmp_path, capsys):
    segment.main(["--steps=40", "--scans=4", f"--out={tmp_path / 'out.png'}"])
    assert float(re.search(r"mean IoU ([\d.]+)", capsys.readouterr().out)[1]) > 0.5
    assert (tmp_path / "out.png").exists()
