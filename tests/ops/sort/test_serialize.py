"""Codes on space-filling curves."""

import pytest
import torch

import voxelops as vx


@pytest.mark.parametrize(("ndim", "bits"), [(1, 31), (2, 30), (3, 20), (4, 15)])
def test_z_codes_interleave_the_bits(device, ndim, bits):
    coords = torch.randint(2**bits, (50, 1 + ndim))
    coords[:, 0] %= 8
    want = []
    for batch, *cell in coords.tolist():
        digits = zip(*(f"{value:0{bits}b}" for value in cell), strict=True)
        want.append(int(f"{batch:b}" + "".join(map("".join, digits)), 2))
    assert vx.serialize(coords.to(device), "z", bits).tolist() == want


@pytest.mark.parametrize(("ndim", "bits"), [(1, 5), (2, 4), (3, 3), (4, 2)])
def test_the_hilbert_curve_steps_to_a_neighbour_and_misses_no_cell(device, ndim, bits):
    cells = torch.stack(torch.unravel_index(torch.arange(2 ** (ndim * bits)), [2**bits] * ndim), 1)
    coords = torch.nn.functional.pad(cells, (1, 0)).int()
    codes, order = vx.serialize(coords.to(device), "hilbert", bits).cpu().sort()
    assert codes.tolist() == list(range(len(cells)))
    assert (cells[order].diff(dim=0).abs().sum(1) == 1).all()


def test_known_codes(device):
    coords = torch.tensor([[0, 1, 2, 3], [2, 1, 2, 3], [-1, -1, -1, -1]], device=device)
    assert vx.serialize(coords).tolist() == [29, (2 << 48) + 29, -1]
    assert vx.serialize(coords, "hilbert", 3).tolist() == [48, (2 << 9) + 48, -1]
    assert vx.serialize(coords, "hilbert", 4).tolist() == [36, (2 << 12) + 36, -1]


def test_what_does_not_fit(device):
    coords = torch.tensor([[0, 1, 2, 3], [0, 9, 2, -5], [-2, 0, 0, 0]], device=device)
    with pytest.raises(ValueError, match=r"from 0 to 7 for bits=3, got \(0, 9, 2, -5\) in row 1"):
        vx.serialize(coords, bits=3)
    assert vx.serialize(coords, bits=3, check=False).tolist() == [29, 29, -1]
    with pytest.raises(ValueError, match="bits must be from 1 to 21, got 22"):
        vx.serialize(coords, bits=22)
