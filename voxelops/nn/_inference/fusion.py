"""Joins each convolution with the steps right after it, and picks the values that stay in int8."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import KernelMap
from voxelops.nn._inference.classes import is_plain
from voxelops.nn._inference.layers import LINEAR, Ending, FrozenConvolution
from voxelops.nn._inference.steps import (
    Add,
    Layer,
    Step,
    Whole,
    activation_of,
    is_norm,
    torch_class,
)


class Fused:
    """A convolution, then any of a normalisation, a sum with another value and an activation."""

    def __init__(self, conv: FrozenConvolution, has_sites: bool) -> None:
        self.conv, self.fold, self.dialect = conv, conv._fold(None), conv._dialect
        self.has_sites = has_sites
        """The inputs are the convolution's, any that gives it sites, and any that is added."""
        self.add: Add | None = None
        self.is_left = True
        """Whether the convolution gives the first operand of `add`."""
        self.activate: Callable[..., Any] | None = None
        self.activation = LINEAR
        # For each value that is int8, the convolution whose input step it counts.
        self.input_of: FrozenConvolution | None = None
        self.other_of: FrozenConvolution | None = None
        self.result_of: FrozenConvolution | None = None

    def __call__(self, x: Any, *others: Any) -> Any:
        conv, dialect, rounded = self.conv, self.dialect, self.input_of is not None
        other = None if self.add is None else others[-1]
        if rounded and x.sums_rows:
            x, rounded = self._widened(x, conv), False
        other_step = None if self.other_of is None else self.other_of._step
        out_step = None if self.result_of is None else self.result_of._step
        apart = []

        def convolve(features: Tensor, map: KernelMap) -> Tensor:
            if self.add is None or self._lines_up(x, other, map):
                residual = None if self.add is None else dialect.features_of(other)
                ending = Ending(self.fold, self.activation, residual, other_step, out_step)
            else:
                apart.append(True)
                ending = Ending(self.fold)
            return conv._finished(features, map, ending, rounded)

        y = conv.run(x, convolve, others[0]) if self.has_sites else conv.run(x, convolve)
        if self.add is None:
            return y
        if apart:
            return self._add_apart(y, other, out_step)
        total = y if self.is_left else dialect.with_features(other, dialect.features_of(y))
        return total.joined(other if self.is_left else y) if self.add.sparse else total

    def _lines_up(self, x: Any, other: Any, map: KernelMap) -> bool:
        """Whether the sum is known to go row by row, without a change of dtype or shape."""
        assert self.add is not None
        if type(other) is not type(x):
            return False
        features = self.dialect.features_of(other)
        if self.other_of is None and features.dtype != self.conv._out_dtype(features):
            return False
        if features.shape[1:] != (self.conv.out_channels,):
            return False
        return self.dialect.lines_up(other, map, self.add.sparse)

    def _add_apart(self, y: Any, other: Any, out_step: float | None) -> Any:
        assert self.add is not None
        other = other if self.other_of is None else self._widened(other, self.other_of)
        out = self.add(y, other) if self.is_left else self.add(other, y)
        out = out if self.activate is None else self.activate(out)
        if out_step is None:
            return out
        features = self.dialect.features_of(out).detach()
        return self.dialect.with_features(out, _kernels.round_to_int8(features, out_step))

    def _widened(self, x: Any, conv: FrozenConvolution) -> Any:
        features = self.dialect.features_of(x)
        return self.dialect.with_features(x, (features * conv._step).to(conv._out_dtype(features)))


def fused(steps: list[Step], result: int) -> dict[int, Step]:
    """The steps in their order, by the value that each makes."""
    uses = Counter([result, *(value for step in steps for value in step.inputs)])
    made: dict[int, Step] = {}
    for value, step in enumerate(steps, 1):
        run = step.run
        if (
            type(run) is Whole
            and isinstance(run.module, FrozenConvolution)
            and is_plain(run.module)
        ):
            made[value] = Step(Fused(run.module, len(step.inputs) > 1), step.inputs)
            continue
        # Results of convolutions that nothing else sees, so that a sum may also be in place.
        private = [v for v in step.inputs if uses[v] == 1 and v and type(made[v].run) is Fused]
        for between in sorted(private, reverse=True):
            # The convolution now runs after these.
            passed = [later.run for v, later in made.items() if v > between]
            unseen = step.inputs[0] in private
            if all(map(_changes_nothing, passed)) and (
                joined := _joined(made[between], step, between, unseen)
            ):
                del made[between]
                step = joined
                break
        made[value] = step
    for value, step in made.items():
        if value != result:
            _keep_in_int8(step.run, value, made)
    return made


def _changes_nothing(run: Any) -> bool:
    """For the steps of a residual block's shortcut."""
    plain = type(run) is Layer and torch_class(run.module) is not None
    return plain and isinstance(run.module, (torch.nn.Linear, torch.nn.BatchNorm1d))


def _joined(last: Step, step: Step, between: int, unseen: bool) -> Step | None:
    host, run = last.run, step.run
    if not isinstance(host, Fused) or host.activate:
        return None
    if activation := activation_of(run):
        host.activate, host.activation = run, activation
        return last
    if host.add is not None:
        return None
    if isinstance(run, Add) and (unseen or not run.inplace):
        host.add, host.is_left = run, step.inputs[0] == between
        return Step(host, (*last.inputs, step.inputs[host.is_left]))
    if (
        type(run) is Layer
        and host.fold.norm is None
        and is_norm(run.module, host.conv.out_channels)
    ):
        host.fold = host.conv._fold(run.module)
        return last
    return None


def _keep_in_int8(maker: Any, value: int, made: dict[int, Step]) -> None:
    """If only int8 convolutions touch the value, and those that convolve it agree on its step."""
    users: list[tuple[Any, int]] = [
        (run, at)
        for run, inputs in made.values()
        for at, used in enumerate(inputs)
        if used == value
    ]
    if not all(isinstance(run, Fused) and run.conv._is_int8 for run, _ in [(maker, 0), *users]):
        return
    readers = [run.conv for run, at in users if at == 0]
    if len({conv._step for conv in readers}) != 1:
        return
    maker.result_of = readers[0]
    for run, at in users:
        if at == 0:
            run.input_of = readers[0]
        elif at == 1 + run.has_sites:
            run.other_of = readers[0]
