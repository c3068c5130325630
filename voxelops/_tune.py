"""Time the CUDA convolution's variants on this card, and keep the fastest for each problem."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from voxelops import _kernels, kernel_map
from voxelops._runtime import cache, extensions, torch_private

# A problem as `conv/cuda_choice.h` names it, without its card.
_PROBLEM = re.compile(
    r"(forward|gradient) (b?f16|tf32|f32|f64|i8) "
    r"rows=([1-9]\d*) offsets=([1-9]\d*) groups=([1-9]\d*) channels=([1-9]\d*)x([1-9]\d*)"
)
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64, "i8": torch.int8}
_WIDTHS = (16, 32, 64, 128, 256)


def usual_problems() -> Iterator[str]:
    """Layers with 27 offsets that keep, double or halve their width, on the tensor cores."""
    widths = [(a, b) for a in _WIDTHS for b in _WIDTHS if a <= 2 * b and b <= 2 * a]
    for power, kind, engine, (a, b) in itertools.product(
        range(10, 19), ("forward", "gradient"), ("f16", "bf16", "tf32"), widths
    ):
        yield f"{kind} {engine} rows={2**power} offsets=27 groups=1 channels={a}x{b}"


def logged_problems(log: str) -> list[str]:
    """Those that a program printed under `VOXELOPS_LOG=1`."""
    return list(dict.fromkeys(found[0] for found in _PROBLEM.finditer(log)))


def _table(rows: int, offsets: int) -> Tensor:
    """Of sites on a rolling surface with holes, whose rows have about as many links as a scan's."""
    side = int((2 * rows) ** 0.5) + 1
    cells = torch.randperm(side * side, generator=torch.Generator().manual_seed(0))[:rows]
    y, x = cells // side, cells % side
    z = (8 + 4 * (x / 7).sin() + 4 * (y / 11).sin()).long()
    coords = torch.stack([0 * z, z, y, x], 1).int()
    links = kernel_map(coords, (17, side, side), 3, kind="submanifold").neighbors
    table = links[(torch.arange(offsets) + 13 - offsets // 2) % 27].T.contiguous().cuda()
    cache.mark_cacheable(table)
    return table


def _call(problem: str) -> Callable[[], Tensor]:
    found = _PROBLEM.fullmatch(problem)
    assert found
    kind, engine = found[1], found[2]
    limit, offsets, groups, depth, columns = map(int, found.groups()[2:])
    rows, channels, tf32 = limit - limit // 4, groups * columns, engine == "tf32"
    table, shape = _table(rows, offsets), (channels, offsets, depth)

    def values(*size: int) -> Tensor:
        return torch.randn(size, device="cuda").to(_DTYPES.get(engine, torch.float32))

    x, reading = values(rows, groups * depth), ("oki", groups, False, False, tf32)
    if kind == "gradient":
        grad = values(rows, channels)
        return partial(_kernels.sparse_conv_gradient, x, grad, table, shape, *reading)
    if engine != "i8":
        return partial(_kernels.sparse_conv, x, values(*shape), None, table, channels, *reading)
    affine = torch.full((2, channels), 0.1, device="cuda")
    rest = table, "oki", groups, (0, 0, 127), x, 1.0, 1.0
    return partial(_kernels.int8_conv, x, values(*shape), affine, None, *rest)


def _milliseconds(call: Callable[[], Tensor], repeats: int = 8) -> float:
    """The median. The calls queue up behind a delay, so that the host's time does not count."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    torch_private.cuda_sleep(5_000_000)
    marks[0].record()
    for mark in marks[1:]:
        call()
        mark.record()
    marks[-1].synchronize()
    return float(sorted(a.elapsed_time(b) for a, b in itertools.pairwise(marks))[repeats // 2])


def _fastest(problem: str) -> tuple[str, str]:
    """The problem's key, and its fastest variant. A tie keeps the present choice."""
    module, call = extensions.load("cuda"), _call(problem)
    expected = call()
    key, present, names = module.last_choice()
    times, forced = {}, module.force_variants("")
    try:
        for name in dict.fromkeys([present, *names]):
            module.force_variants(name)
            if not torch.equal(call(), expected):
                raise RuntimeError(f"{name} and {present} disagree on {key}. Please report this")
            times[name] = _milliseconds(call)
    finally:
        module.force_variants(forced)
    best = min(times, key=times.__getitem__)
    print(f"{key}: {best} {times[best]:.4f} ms, was {present} {times[present]:.4f} ms", flush=True)
    return key, best


def tune(problems: Iterable[str]) -> None:
    """Adds these problems to the tuning file, which later processes read."""
    path = Path(extensions.load("cuda").tuning_file())
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = path.read_text().splitlines() if path.exists() else []
    kept = dict(line.partition("\t")[::2] for line in lines) | dict(map(_fastest, problems))
    path.write_text("".join(f"{key}\t{name}\n" for key, name in kept.items()))
    print(f"Wrote {path}.")
