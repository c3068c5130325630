"""Random arguments, from a NumPy generator."""

import torch

FLOATS = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def floats(rng, *shape, dtype=torch.float32, low=-1.0, high=1.0):
    return torch.tensor(rng.uniform(low, high, shape)).to(dtype)


def ints(rng, low, high, *shape):
    return torch.tensor(rng.integers(low, high, shape)).to(pick(rng, torch.int32, torch.int64))
