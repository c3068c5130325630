"""The zoos' KITTI metric, and mmdetection3d's own scripts from raw files to that metric."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely import affinity

from tests.compat import kitti
from tests.compat.detectors import needs_detectors
from tests.support import ROOT
from tests.support.internals import rotate_iou_gpu_eval

# SECOND as shipped, on a grid of 64 x 64 cells and with a small 2D network.
CONFIG = """
_base_ = "SHIPPED/configs/second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py"
norm = dict(type="BN", momentum=0.3)
model = dict(
    data_preprocessor=dict(
        voxel_layer=dict(voxel_size=[0.2, 0.2, 0.1], point_cloud_range=[0, -6.4, -3, 12.8, 6.4, 1])
    ),
    middle_encoder=dict(
        sparse_shape=[41, 64, 64],
        encoder_channels=[[16], [16], [16], [16]],
        encoder_paddings=[[1], [1], [1], [[0, 1, 1]]],
        output_channels=16,
        norm_cfg=dict(type="BN1d", momentum=0.3),
    ),
    backbone=dict(in_channels=32, layer_nums=[1, 1], out_channels=[32, 32], norm_cfg=norm),
    neck=dict(in_channels=[32, 32], out_channels=[16, 16], norm_cfg=norm),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(ranges=[[1.3, -5.7, -1.7, 12.5, 5.5, -1.7]]),
    ),
)
pipeline = [_base_.train_pipeline[at] for at in (0, 1, 2, -2, -1)]
train_dataloader = dict(batch_size=2, num_workers=1, dataset=dict(dataset=dict(pipeline=pipeline)))
train_cfg = dict(max_epochs=1)
default_hooks = dict(checkpoint=dict(interval=1), logger=dict(interval=8))
optim_wrapper = dict(optimizer=dict(lr=0.005))
randomness = dict(seed=0)
"""


@pytest.mark.parametrize("criterion", [-1, 0, 1, 2])
def test_the_metrics_overlap(criterion):
    rng = np.random.default_rng(0)
    boxes, queries = (rng.uniform([0, 0, 1, 1, -4], [5, 5, 4, 4, 4], (n, 5)) for n in (7, 9))
    queries[0] = [-1000, -1000, -1, -1, -10]  # a DontCare region

    def polygons(rows):
        upright = [
            shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h, _ in rows
        ]
        clockwise = zip(upright, -rows[:, 4], strict=True)
        return np.array([affinity.rotate(*pair, use_radians=True) for pair in clockwise])

    a, b = polygons(boxes)[:, None], polygons(queries)
    divisor = {-1: shapely.area(a | b), 0: shapely.area(b), 1: shapely.area(a), 2: 1}[criterion]
    got = rotate_iou_gpu_eval(boxes, queries, criterion)
    np.testing.assert_allclose(got, shapely.area(a & b) / divisor, atol=1e-5)
    assert rotate_iou_gpu_eval(boxes[:0], queries, criterion).shape == (0, 9)


@needs_detectors
@pytest.mark.integration
def test_mmdetection3d_from_raw_files_to_its_metric(tmp_path):
    shipped = Path(importlib.util.find_spec("mmdet3d").origin).parent / ".mim"
    kitti.write(tmp_path / "data" / "kitti")
    (tmp_path / "config.py").write_text(CONFIG.replace("SHIPPED", str(shipped)))
    paths = os.pathsep.join(filter(None, [str(shipped), str(ROOT), os.environ.get("PYTHONPATH")]))
    # Compiling would take numba longer than all the rest.
    env = os.environ | {"PYTHONPATH": paths, "NUMBA_DISABLE_JIT": "1", "OMP_NUM_THREADS": "1"}

    def run(script, arguments):
        command = [sys.executable, "-m", "voxelops.compat", "--cpu", shipped / "tools" / script]
        done = subprocess.run(
            [*command, *arguments.split()], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def precision(log):
        return float(re.findall(r"Car_3D_AP40_moderate_loose: ([\d.]+)", log)[-1])

    run("create_data.py", "kitti --root-path data/kitti --out-dir data/kitti --extra-tag kitti")
    run("train.py", "config.py --work-dir out")
    first = (tmp_path / "out" / "epoch_1.pth").read_bytes()
    log = run("train.py", "config.py --work-dir out --resume --cfg-options train_cfg.max_epochs=2")
    assert "resumed epoch: 1, iter: 24" in log
    assert (tmp_path / "out" / "epoch_1.pth").read_bytes() == first
    assert precision(run("test.py", "config.py out/epoch_2.pth")) == precision(log) > 50
