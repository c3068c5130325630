"""Data loader workers, forks and threads."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from tests.support.scans import WORKLOADS
from voxelops import nn

pytestmark = pytest.mark.integration


def street_voxels(_=None):
    return tuple(WORKLOADS["street"].voxels())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(threads, start):
    threads(2)
    expected = street_voxels()
    loader = torch.utils.data.DataLoader(
        [WORKLOADS["street"].points],
        collate_fn=nn.Voxelize(WORKLOADS["street"].grid, 5, reduce="mean"),
        num_workers=1,
        multiprocessing_context=start,
        timeout=120,
    )
    assert_close(tuple(next(iter(loader))), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_plain_fork_after_threaded_work_does_not_hang(threads):
    threads(2)
    count = len(street_voxels()[0])
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: exit(len(street_voxels()[0]) != count), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_python_threads():
    expected = street_voxels()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(street_voxels, range(8)):
            assert_close(result, expected, rtol=0, atol=0)
