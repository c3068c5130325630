"""Every variant of the CUDA convolution is right, and gives the bits of all the others."""

import math
import os
import subprocess
import sys

import pytest
import torch

from codegen.conv.variants import ENGINES, FORWARD, GRADIENT
from tests.support import internals

OPS = torch.ops.voxelops
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64, "i8": torch.int8}
# Of the largest value: a rounding of the result or of the operands, or float32's accumulation.
TOLERANCES = {"f16": 6e-4, "bf16": 5e-3, "tf32": 2e-3, "f32": 4e-6, "f64": 1e-13}
FORWARD_CASES = sorted({(engine.name, tile.depth) for tile in FORWARD for engine in tile.engines})


def table_of(rows, volume, inputs):
    present = torch.rand(rows, volume) < torch.rand(volume) ** 2
    return torch.randint(inputs, (rows, volume)).where(present, -1).int()


def gathered(features, table):
    return torch.cat([features, features[:1] * 0]).double()[table.long()]


def values(engine, *shape):
    if engine == "i8":
        return torch.randint(-127, 128, shape, dtype=torch.int8)
    return torch.randn(shape).to(DTYPES.get(engine, torch.float32))


def on_cuda(op, *args):
    moved = [arg.cuda() if isinstance(arg, torch.Tensor) else arg for arg in args]
    return lambda: op(*moved).cpu()


def result_of_all(tiles, engine, call):
    """The one result that each of these tiles gives, if it has the engine."""
    names, results = [tile.name for tile in tiles if ENGINES[engine] in tile.engines], []
    for name in names:
        with internals.forced_variant(name):
            results.append(call())
        assert internals.last_choice()[1:] == (name, names)
    assert all(torch.equal(result, results[0]) for result in results)
    return results[0]


def assert_near(found, expected, engine):
    assert (found - expected).abs().max() <= TOLERANCES[engine] * expected.abs().max()


@pytest.mark.parametrize("columns", [136, 21])
@pytest.mark.parametrize(("engine", "step"), FORWARD_CASES)
def test_forward(cuda, engine, step, columns):
    """Alone, and with every part of the epilogue. 21 columns leave no row aligned."""
    depth = (32 if step == 32 else 144) // ENGINES[engine].size
    tiles, table = [tile for tile in FORWARD if tile.depth == step], table_of(150, 5, 60)
    x, weight = values(engine, 60, depth), values(engine, 5, columns, depth)
    residual, activation = values(engine, 150, columns), (0.25, -math.inf, 90)
    stats = torch.rand(5, columns).to(torch.float64 if engine == "f64" else torch.float32) + 0.5
    bias, mean, variance, gain, shift = stats
    ending = *stats, 0.25, residual
    if engine == "i8":
        steps, step = torch.rand(columns) / 100, torch.tensor([0.1])
        for like, out_step in [(x, 8 * step), (x.half(), None)]:
            args = (
                x,
                weight,
                steps,
                step,
                *ending,
                step,
                table,
                "koi",
                1,
                activation,
                like,
                out_step,
            )
            found = result_of_all(tiles, engine, on_cuda(OPS.fused_int8_conv, *args, False))
            assert torch.equal(found, OPS.fused_int8_conv(*args, False))
        return
    sums, tf32 = torch.einsum("mki,koi->mo", gathered(x, table), weight.double()), engine == "tf32"
    call = on_cuda(OPS.sparse_conv, x, weight, None, table, columns, "koi", 1, False, False, tf32)
    assert_near(result_of_all(tiles, engine, call), sums, engine)
    args = x, weight, columns, *ending, table, "koi", 1, activation, tf32, False
    total = (sums + bias - mean) / (variance.double() + 0.25).sqrt() * gain + shift + residual
    expected = torch.nn.functional.leaky_relu(total, 0.25).clamp(max=90)
    assert_near(result_of_all(tiles, engine, on_cuda(OPS.fused_conv, *args)), expected, engine)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(100, 136, 130), (900, 9, 20)])
@pytest.mark.parametrize("engine", TOLERANCES)
def test_gradient(cuda, engine, rows, depth, columns):
    """Over several tiles, or several splits."""
    table = table_of(rows, 3, 60)
    table[:, 0], table[:, 1] = torch.randint(60, (rows,)), -1
    x, grad = values(engine, 60, depth), values(engine, rows, columns)
    reading = (columns, depth, 3), "oik", 1, False, False, engine == "tf32"
    call = on_cuda(OPS.sparse_conv_gradient, x, grad, table, *reading)
    expected = torch.einsum("mki,mo->oik", gathered(x, table), grad.double())
    assert_near(result_of_all(GRADIENT, engine, call), expected, engine)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("layout", ["oik", "iok", "oki", "iko", "kio", "koi"])
@pytest.mark.parametrize(("depth", "columns"), [(8, 16), (5, 1), (1, 3)])
def test_every_layout_has_the_cpus_integers(cuda, layout, groups, depth, columns):
    table, size = table_of(40, 18, 30), 18 * groups * depth * columns
    shapes = (30, groups * depth), (size,), (40, groups * columns)
    x, weight, grad = (torch.randint(-3, 4, shape).half() for shape in shapes)
    for flipped in (False, True):
        reading = layout, groups, False, flipped, False
        for op, *args in [
            (OPS.sparse_conv, x, weight, None, table, groups * columns, *reading),
            (OPS.sparse_conv_gradient, x, grad, table, [size], *reading),
        ]:
            assert torch.equal(on_cuda(op, *args)(), op(*args))


def test_an_unknown_variant_is_refused(cuda):
    refused = pytest.raises(RuntimeError, match=r'forward_32x16x32, .*got "fast"')
    with refused, internals.forced_variant("gradient_16x16x64,fast"):
        pass


def test_tuning_keeps_the_fastest_and_other_lines(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELOPS_TUNING", str(path := tmp_path / "tuning.tsv"))
    path.write_text("another card\tforward_64x64x64\n")
    problems = [
        f"{kind} rows=64 offsets=4 groups=1 channels=48x16"
        for kind in ("forward f16", "forward i8", "gradient tf32")
    ]
    internals.tune(f"noise\n{': text '.join(problems * 2)}", lambda name: 2 - ("64x64" in name))
    first, *lines = path.read_text().splitlines()
    assert first == "another card\tforward_64x64x64"
    best = ["forward_64x64x64", "forward_64x64x64", "gradient_64x64x32"]
    assert [line.partition(" ")[2] for line in lines] == [
        *map("\t".join, zip(problems, best, strict=True))
    ]


PROGRAM = """
import torch, voxelops
ops, reading = torch.ops.voxelops, ("oik", 1, False, False, False)
x, weight = torch.ones(1, 32).half().cuda(), torch.ones(64, 32).half().cuda()
for rows in (1000, 50):
    table = torch.zeros(rows, 1, dtype=torch.int32).cuda()
    out = ops.sparse_conv(x, weight, None, table, 64, *reading)
    ops.sparse_conv_gradient(x, out, table, weight.shape, *reading)
"""


@pytest.mark.integration
def test_the_variables_and_the_command(simulator, tmp_path):
    """The rule follows the card. A forced variant, or else a tuned one, takes its place."""
    log, path = tmp_path / "log", tmp_path / "cache" / "voxelops" / "tuning.tsv"

    def run(*args, **variables):
        variables |= {"VOXELOPS_LOG": "1", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, *args], env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [line for line in done.stderr.splitlines() if line.startswith("voxelops: ")]

    large = run("-c", PROGRAM, PTXSIM_MULTIPROCESSORS="132")
    problem = "forward f16 rows=1024 offsets=1 groups=1 channels=32x64"
    assert large[0].endswith(f"x132 {problem}: forward_32x32x64 (rule) for 1000 rows")
    log.write_text(large[2].replace("x132", "x2"))
    run("-m", "voxelops", "tune", str(log), PTXSIM_MULTIPROCESSORS="2")
    small = run("-c", PROGRAM, PTXSIM_MULTIPROCESSORS="2", VOXELOPS_VARIANT="gradient_16x16x64")
    assert small[0].endswith(f"x2 {problem}: forward_128x64x64 (rule) for 1000 rows")
    assert small[1].endswith("gradient_16x16x64 (forced) for 1000 rows")
    assert small[2].endswith(f"{path.read_text().split()[-1]} (tuned) for 50 rows")
