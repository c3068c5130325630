"""Finds a branch for an empty input, which torch drops: its trace takes sizes for positive."""

import contextlib
import copy
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.export import ExportedProgram

from voxelops._runtime.torch_private import pytree

Axes = list[tuple[int, int]]
"""Each is an argument's place and one of its axes."""


def wrong_when_empty(
    model: torch.nn.Module,
    program: ExportedProgram,
    args: tuple[Tensor, ...],
    axes: list[list[int]],
) -> Iterator[Axes]:
    """The sets of axes at whose length of 0 the program and the model give different results."""
    every = [(at, axis) for at, dynamic in enumerate(axes) for axis in dynamic]
    for emptied in [every] + [[one] for one in every if len(every) > 1]:
        given = list(args)
        for at, axis in emptied:
            given[at] = given[at].narrow(axis, 0, 0)
        # Indices that are left over would point at no row, which on CUDA fails an assertion.
        if not emptied or any(arg.numel() and not arg.is_floating_point() for arg in given):
            continue
        results = []
        # If either raises, this is no valid input.
        with contextlib.suppress(Exception), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for module in (copy.deepcopy(model).eval(), copy.deepcopy(program.module())):
                results.append(pytree.tree_leaves(module(*(arg.clone() for arg in given))))
        if len(results) == 2:
            try:
                torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5, equal_nan=True)
            except (AssertionError, TypeError):
                yield emptied
