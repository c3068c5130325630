"""Large blocks on the CPU are reused, within bounds, and never while a tensor has them."""

import copy
import gc
import io
import random
import resource

import pytest
import torch

import voxelops
from tests.support import internals

pytestmark = pytest.mark.skipif(
    not internals.REUSES_PAGES, reason="only on Linux, and without sanitizers"
)
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _empty():
    gc.collect()
    voxelops.empty_cache()


def filled(mebibytes, value=1.0):
    index = torch.zeros(int(mebibytes * 1024), dtype=torch.int32)
    return voxelops.gather(torch.full((1, 256), value), index)


def test_pages_are_cleared_once():
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        results = [filled(1 + step / 50) for step in range(40)]
        del results
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    faults()
    assert faults() < 40 * 256 / 10


@pytest.mark.parametrize(
    "hold", [lambda t: t[5:7], torch.Tensor.detach, torch.Tensor.numpy, lambda t: t.data.T]
)
def test_a_view_keeps_its_block(hold):
    view = hold(filled(1, 3.0))
    others = [filled(1, 4.0) for _ in range(3)]
    assert (view == 3).all()
    assert all((other == 4).all() for other in others)
    assert voxelops.empty_cache() == 0
    del view
    assert voxelops.empty_cache() >= MIB


def test_a_result_shows_nothing_of_an_earlier_one():
    address = filled(1.1, 7.0).data_ptr()
    result, file = filled(1), io.BytesIO()
    assert result.data_ptr() == address
    assert result.untyped_storage().nbytes() == MIB
    torch.save(result, file)
    assert torch.full((4,), 7.0).numpy().tobytes() not in file.getvalue()
    assert torch.equal(copy.deepcopy(result), result)
    assert (result.share_memory_() == 1).all()
    assert (filled(1, 2.0) != result).all()


def test_tensors_never_overlap_and_the_peak_barely_grows():
    rng, live, peak = random.Random(0), {}, 0
    for value in range(200):
        live[value] = filled(rng.uniform(0.3, 3), float(value))
        peak = max(peak, sum(result.nbytes + resource.getpagesize() for result in live.values()))
        for gone in rng.sample(sorted(live), min(len(live), rng.choice([0, 0, 0, 1, 4]))):
            assert (live.pop(gone) == gone).all()
    live.clear()
    assert peak / 2 < voxelops.empty_cache() <= peak + 16 * MIB


def test_the_limit_holds():
    with internals.cache_limit(5 * MIB):
        results = [filled(size) for size in (2, 2, 2, 2, 8)]
    del results
    assert 4 * MIB <= voxelops.empty_cache() <= 5 * MIB
    assert voxelops.empty_cache() == 0
