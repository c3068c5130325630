"""Times our op beside its peer and its floor, in turns, and keeps the medians."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """One row of the table. A suite checks that `ours` and `peer` agree before it yields this."""

    name: str
    ours: Call
    peer_name: str
    peer: Call | None
    """None where no peer does the same job."""
    floor: Call
    """The least that the work could cost: `copy_floor` or `sgemm_floor`."""
    target: float | None = None
    """The least ratio of the peer's time to ours."""
    threads: int = 1
    peer_threads: int = 1


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float
    floor: float
    peer: float = math.nan

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def copy_floor(*tensors: Tensor) -> Call:
    """A memory copy that moves as many bytes as these inputs and outputs hold."""
    source = tensors[0].new_zeros(sum(t.nbytes for t in tensors) // 2, dtype=torch.uint8)
    target = torch.zeros_like(source)
    return lambda: target.copy_(source)


def sgemm_floor(flops: float, like: Tensor) -> Call:
    """Dense products of as many FLOPs, at a size where torch reaches its best rate."""
    side = 512 if like.is_cpu else 4096
    rows = max(1, round(flops / (2 * side * side)))
    repeats = -(-rows // 2**16)  # which bounds the memory
    a, b = like.new_ones(rows // repeats, side), like.new_ones(side, side)
    out = torch.empty_like(a)
    return lambda: [torch.mm(a, b, out=out) for _ in range(repeats)]


def measure(case: Case, device: torch.device, seconds: float) -> Result:
    """Medians in ms. Many short turns, so that a drift in the machine's speed meets all alike."""
    contenders = [(case.ours, case.threads), (case.floor, case.threads)]
    contenders += [(case.peer, case.peer_threads)] if case.peer else []
    samples: list[list[float]] = [[] for _ in contenders]
    end, rounds = time.perf_counter() + seconds, 0
    while (rounds := rounds + 1) <= 3 or time.perf_counter() < end:
        for (call, threads), times in zip(contenders, samples, strict=True):
            torch.set_num_threads(threads)
            if (first := _time(call, device)) > 1:  # a warm-up would change nothing
                times.append(first)
                continue
            deadline = time.perf_counter() + seconds / 60
            times.append(_time(call, device))
            while time.perf_counter() < deadline:
                times.append(_time(call, device))
    torch.set_num_threads(1)
    return Result(case, *(1000 * statistics.median(times) for times in samples))


def _time(call: Call, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start
