"""One case on one device: its results, its time and what is wrong with it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from voxelops._check.cases import Case
from voxelops._runtime import extensions
from voxelops._runtime.torch_private import cuda_sleep, pytree

# Of a tensor's largest value. Sums run in another order on each device.
_TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def _run(case: Case, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The results, then the gradients of the float inputs."""
    inputs = [t.clone().requires_grad_(t.is_floating_point() and case.backward) for t in tensors]
    with torch.backends.cudnn.flags(allow_tf32=case.tf32), torch.set_grad_enabled(case.backward):
        results = [t for t in pytree.tree_leaves(case.function(*inputs)) if t is not None]
        if outputs := [t for t in results if t.requires_grad]:
            counted = (torch.arange(t.numel(), device=t.device).view(t.shape) for t in outputs)
            weights = [(n % 7 - 2).to(t.dtype) / 8 for n, t in zip(counted, outputs, strict=True)]
            leaves = [t for t in inputs if t.requires_grad]
            results += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return [t.detach() for t in results]


def reference(case: Case) -> list[Tensor]:
    """On the CPU, with one thread and no optional instructions."""
    threads, isa = torch.get_num_threads(), extensions.cpu.active_isa()
    try:
        torch.set_num_threads(1)
        extensions.cpu.use_isa("baseline")
        return _run(case, case.tensors)
    finally:
        torch.set_num_threads(threads)
        extensions.cpu.use_isa(isa)


@contextmanager
def _busy_side_stream(place: torch.device) -> Iterator[None]:
    """Its inputs come late, so that a kernel on any other stream reads them unwritten."""
    with torch.cuda.device(place), torch.cuda.stream(torch.cuda.Stream()):
        cuda_sleep(20_000_000)
        yield
    torch.cuda.synchronize(place)


def _mismatch(found: Sequence[Tensor], expected: Sequence[Tensor], tf32: bool) -> str | None:
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {at} has shape {list(ours.shape)}, not {list(theirs.shape)}"
        if ours.is_floating_point() and ours.numel():
            tolerance = _TOLERANCES[torch.float16 if tf32 else ours.dtype]
            largest = float(theirs.nan_to_num(0, 0, 0).abs().max())
            equal = torch.isclose(ours.double(), theirs.double(), 0, tolerance * largest, True)
        else:
            equal = ours == theirs
        if not equal.all():
            return (
                f"result {at} differs in {int((~equal).sum()):,} of {equal.numel():,} values, "
                f"first {ours[~equal][0].item():.6g} for {theirs[~equal][0].item():.6g}"
            )
    return None


def _bits(tensors: Sequence[Tensor]) -> list[bytes]:
    return [t.cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes() for t in tensors]


def outcome(case: Case, device: torch.device, expected: Sequence[Tensor]) -> float | str:
    """The milliseconds that the case takes, or what went wrong."""
    on_gpu = device.type == "cuda"
    try:
        tensors = [t.to(device) for t in case.tensors]
        first = [t.cpu() for t in _run(case, tensors)]
        if fault := _mismatch(first, expected, case.tf32):
            return fault
        start = time.perf_counter()
        second = _run(case, tensors)
        if on_gpu:
            torch.cuda.synchronize(device)
        elapsed = time.perf_counter() - start
        if _bits(second) != _bits(first):
            return "a second run gives other bits"
        if on_gpu:
            with _busy_side_stream(device):
                third = _run(case, tensors)
            if _bits(third) != _bits(first):
                return "a side stream gives other bits"
    except Exception as error:  # whatever it is, the other cases should still be tried
        return f"{type(error).__name__}: {error}"
    return 1000 * elapsed
