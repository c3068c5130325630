"""Whether two targets gave one result, up to the rounding of their sums."""

import torch

from tests.support import calls
from tests.sweeps.awkward import Refusal

# A rounding or two of a half type, and some tens of those in which sums are made.
RELATIVE = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# What a sum that cancels keeps of the rounding of terms near 1, as the inputs are.
ABSOLUTE = {torch.float64: 1e-14}
# Values beyond this come from a planted extreme, and say nothing about their neighbours' scale.
ORDINARY = 1e6


def assert_close(a, b, terms=1):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    if not a.is_floating_point():
        assert torch.equal(a, b)
        return
    relative, absolute = RELATIVE[a.dtype], ABSOLUTE.get(a.dtype, 2e-6)
    a, b = a.double(), b.double()
    scale = max([0, *b[b.abs() < ORDINARY].abs().tolist()])
    tolerances = {"rtol": relative, "atol": relative * scale + absolute * terms}
    torch.testing.assert_close(a, b, equal_nan=True, **tolerances)


def _splat_terms(arguments, densities):
    """A normalized voxel's gradient is (feature - mean) / density, which cancels for one point."""
    features = arguments["features"].double().nan_to_num(0, 0, 0).abs().flatten().tolist()
    least = min([1, *densities[densities > 0].tolist()])
    return max([1, *features]) / max(least, 1e-4)


def assert_agree(cpu, cuda, maker=None, arguments=None):
    if isinstance(cpu, Refusal) or isinstance(cuda, Refusal):
        assert type(cpu) is type(cuda), (cpu, cuda)
        assert cpu.kind is cuda.kind, (cpu, cuda)
        return
    assert len(cpu) == len(cuda)
    terms = [1] * len(cpu)
    if maker is calls.points_to_volumes and arguments["normalize"]:
        terms[2] = _splat_terms(arguments, cpu[1])  # the gradient of the points
    # On CUDA such a weight also reaches outputs with no input at its offset, as 0 × weight.
    convolves = maker in (calls.sparse_conv, calls.hand_made_map, calls.epilogues)
    spreads = convolves and not arguments["weight"].isfinite().all()
    for a, b, size in zip(cpu, cuda, terms, strict=True):
        assert_close(a, torch.where(b.isnan(), a, b) if spreads else b, size)
