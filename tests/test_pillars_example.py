"""The dynamic pillar encoder of examples/."""

import re

import numpy as np
import torch

from examples import pillars
from examples.scans import simulate_scan


def test_learns_and_draws(tmp_path, capsys):
    scan = simulate_scan(steps=128)[0]
    scan[0] = np.nan
    np.save(tmp_path / "scan.npy", scan)
    pillars.main([str(tmp_path / "scan.npy"), "--steps", "8", "--out", str(tmp_path / "map.png")])
    first, last = map(float, re.findall(r"off by (\S+)", capsys.readouterr().out))
    assert last < first
    assert (tmp_path / "map.png").stat().st_size > 0


def test_a_batch_equals_its_clouds():
    clouds = [torch.from_numpy(simulate_scan(seed, steps=32)[0]) for seed in (0, 1)]
    encoder = pillars.PillarEncoder(pillars.GRID, 4)
    torch.testing.assert_close(encoder(clouds), torch.cat([encoder([cloud]) for cloud in clouds]))
