"""Blocks that run fused steps in place of their `forward`."""

import functools
import inspect
from typing import Any

from torch.nn import Module

from voxelops.nn._inference.classes import Frozen
from voxelops.nn._inference.fusion import Fused, fused
from voxelops.nn._inference.layers import FrozenConvolution
from voxelops.nn._inference.steps import Rectify
from voxelops.nn._inference.tracing import Trace


class Plan:
    def __init__(self, block: Module, trace: Trace, result: int) -> None:
        made = fused(trace.steps, result)
        last_use = {used: value for value, step in made.items() for used in step.inputs}
        last_use.pop(result, None)
        self.steps = [
            (value, run, inputs, [used for used in set(inputs) if last_use.get(used) == value])
            for value, (run, inputs) in made.items()
        ]
        self.result, self.settings = result, trace.settings
        self.convs = [run.conv for run, _ in made.values() if isinstance(run, Fused)]
        self.tensor = trace.dialect.tensor
        self.inner = list(dict.fromkeys(trace.modules))
        holders = [block, *(module for module in self.inner if module._modules)]
        self.children = [(module, list(module._modules.values())) for module in holders]

    def is_current(self) -> bool:
        """Not once a layer was replaced or given a hook, or a setting changed."""
        for module in self.inner:
            if module._forward_hooks or module._forward_pre_hooks or module.training:
                return False
        for module, children in self.children:
            if len(module._modules) != len(children):
                return False
            for child, known in zip(module._modules.values(), children, strict=True):
                if child is not known:
                    return False
        return all(getattr(module, name) == value for module, name, value in self.settings)

    def run(self, x: Any) -> Any:
        for conv in self.convs:
            conv._follow_edits()
        values = {0: x}
        for value, run, inputs, spent in self.steps:
            values[value] = run(*[values[used] for used in inputs])
            for used in spent:
                del values[used]
        return values[self.result]


class FrozenBlock(Frozen):
    _derived = ("_plan",)
    _plan: Plan | None = None

    @classmethod
    def _members(cls, original: type[Module]) -> dict[str, Any]:
        unfused = original.forward
        first = [*inspect.signature(unfused).parameters, None, None][1]

        @functools.wraps(unfused)
        def forward(self: FrozenBlock, *args: Any, **named: Any) -> Any:
            plan = self._plan
            given = [*args, *(value for name, value in named.items() if name == first)]
            alone = len(given) == len(args) + len(named) == 1
            if (
                plan is not None
                and alone
                and isinstance(given[0], plan.tensor)
                and plan.is_current()
            ):
                return plan.run(given[0])
            return unfused(self, *args, **named)

        return {"forward": forward}

    def _derive(self) -> None:
        self._plan = _plan_of(self)

    def extra_repr(self) -> str:
        names = {module: name for name, module in self.named_modules()}
        steps = [] if self._plan is None else [step[1] for step in self._plan.steps]
        lines = [_described(run, names) for run in steps if isinstance(run, Fused)]
        return "\n".join(filter(None, [super().extra_repr(), *lines]))


def _described(run: Fused, names: dict[Module, str]) -> str:
    modules = run.conv, run.fold.norm, getattr(run.activate, "module", None)
    conv, norm, activation = (names.get(module) for module in modules)  # type: ignore[arg-type]
    if isinstance(run.activate, Rectify):
        activation = "relu" if run.activate.slope is None else "leaky_relu"
    parts = [*filter(None, [conv, norm, run.add and "residual", activation])]
    if len(parts) < 2 and run.result_of is None:
        return ""
    return f"folded: {' + '.join(map(str, parts))}" + ("" if run.result_of is None else ", to int8")


def _plan_of(block: Module) -> Plan | None:
    dialects = {inner._dialect for inner in block.modules() if isinstance(inner, FrozenConvolution)}
    if len(dialects) != 1:
        return None
    trace = Trace(*dialects)
    try:
        result = trace.outermost(block)
    except Exception:
        return None
    return Plan(block, trace, result)


def freeze_block(module: Module) -> None:
    """Leaves the module as it is unless it holds a convolution and its `forward` can be read."""
    if isinstance(module, FrozenConvolution) or "forward" in vars(module):
        return
    if isinstance(module, FrozenBlock) or _plan_of(module) is not None:
        FrozenBlock._take(module)
