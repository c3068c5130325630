import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import references
from tests.support.processes import torchrun
from voxelops import SparseTensor, nn

pytestmark = pytest.mark.integration
ROWS = [(30, 17), (25, 0)]  # on each rank, step by step


def model():
    torch.manual_seed(0)
    return nn.SparseSequential(
        *(nn.SubMConv2d(2, 4, 3), torch.nn.ReLU(), nn.SparseConv2d(4, 4, 3, 2, 1)),
        *(nn.SparseMaxPool2d(2), nn.SparseInverseConv2d(4, 4, 2), nn.SparseInverseConv2d(4, 3, 3)),
    ).double()


def batch(rows, index):
    rng = np.random.default_rng(rows)
    coords = references.random_sites(rng, (8, 8), rows, batch_size=1)
    coords[:, 0] = index
    return (
        torch.tensor(rng.normal(size=(rows, 2))),
        coords,
        torch.tensor(rng.integers(3, size=rows)),
    )


def shared_loss(logits, labels):
    """Averaged over the ranks, as DDP does with gradients, this is the mean over all rows."""
    torch.distributed.all_reduce(rows := torch.tensor(len(labels)))
    total = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    return total * torch.distributed.get_world_size() / rows


def train(network, batches, loss):
    optimizer = torch.optim.SGD(network.parameters(), 0.5)
    for features, coords, labels in batches:
        optimizer.zero_grad()
        loss(network(SparseTensor(features, coords, (8, 8), 2)).features, labels).backward()
        optimizer.step()
    return list(network.parameters())


def test_two_ranks_match_one_process_even_when_one_has_no_rows(tmp_path, device):
    torchrun("tests.torch.test_distributed", str(tmp_path), device.type)
    joined = [map(torch.cat, zip(batch(a, 0), batch(b, 1), strict=True)) for a, b in ROWS]
    expected = train(model(), joined, torch.nn.functional.cross_entropy)
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, check_device=False)


def test_sync_batch_norm_conversion():
    plain = nn.SparseSequential(nn.SubMConv2d(2, 4, 3), torch.nn.BatchNorm1d(4)).double()
    x = SparseTensor(*batch(30, 0)[:2], (8, 8), 1)
    expected = plain(x).features
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(plain)
    assert isinstance(converted[1], torch.nn.SyncBatchNorm)
    assert_close(converted(x).features, expected)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    wrapped = torch.nn.parallel.DistributedDataParallel(model().to(sys.argv[2]))
    batches = [[t.to(sys.argv[2]) for t in batch(rows[rank], 0)] for rows in ROWS]
    parameters = train(wrapped, batches, shared_loss)
    torch.save(parameters, f"{sys.argv[1]}/{rank}.pt")
    torch.distributed.destroy_process_group()
