"""The machine's best float32 rate. MKL's sgemm falls short of it on AMD's processors."""

import ctypes
import functools
import subprocess
import tempfile
import timeit
from pathlib import Path

import torch

from benchmarks.harness import Call, sgemm_floor
from build_tools.toolchain import compiler

_LOOP = """
#if defined(__AVX512F__)
constexpr int kLanes = 16, kSums = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kSums = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kSums = 24;
#else
constexpr int kLanes = 4, kSums = 12;
#endif
typedef float Vector __attribute__((vector_size(4 * kLanes)));

extern "C" float multiply_add(double flops, float seed) {
  Vector sums[kSums], factor = Vector{} + seed, total = {};
  for (int i = 0; i < kSums; ++i) sums[i] = factor + float(i);
  for (long long n = flops / (2 * kLanes * kSums); n > 0; --n) {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) sums[i] += sums[i] * factor;
  }
  for (int i = 0; i < kSums; ++i) total += sums[i];
  float result = 0;
  for (int lane = 0; lane < kLanes; ++lane) result += total[lane];
  return result;
}
"""


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path, flags = Path(folder, "peak.so"), ["-O3", "-march=native", "-ffp-contract=fast"]
        command = [*compiler(), *flags, "-shared", "-fPIC", "-x", "c++", "-", "-o", str(path)]
        subprocess.run(command, input=_LOOP, text=True, check=True)
        return ctypes.CDLL(str(path))


def peak_floor(flops: float) -> Call:
    """The faster of sgemm and a loop of independent multiply-adds, on one thread."""
    loop = functools.partial(_library().multiply_add, ctypes.c_double(flops), ctypes.c_float(0))
    calls: list[Call] = [loop, sgemm_floor(flops, torch.empty(0))]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=3)))
