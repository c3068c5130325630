"""Blocks that run fused nodes in place of their `forward`."""

import functools
import inspect
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module

from voxelops._runtime import readback, torch_private
from voxelops.inference.bytecode import exact_class_tests
from voxelops.inference.calibration import Choice
from voxelops.inference.classes import (
    BATCH_NORMS,
    Frozen,
    become,
    described,
    refuse_estimating,
    stay_in_eval,
)
from voxelops.inference.fusion import Fused, fused
from voxelops.inference.guards import Guards
from voxelops.inference.layers import FrozenConvolution, is_freezable
from voxelops.inference.nodes import Node
from voxelops.inference.proxies import UntraceableError
from voxelops.inference.tracing import Trace, is_container
from voxelops.sparse import SparseConvBase, SparseFeatures
from voxelops.sparse.plain import is_plain, original_class

_checking = ContextVar("checking", default=False)


class Plan:
    """What a block runs while the guards hold. With a `refusal`, that is its own `forward`."""

    def __init__(self, block: Module) -> None:
        self.block, self.guards, self.refusal = block, Guards(), ""
        self.is_checked = self.is_trusted = False
        """On a caller's input, and on any."""
        self.doubt = "it has had no input"
        """Why it is not trusted yet."""
        for strict in (True, False) if is_container(block) else (True,):
            self.trace = Trace(self.guards, strict)
            try:
                self.result = self.trace.outermost(block)
            except Exception as error:
                self.refusal = _explained(error)
            else:
                self.refusal = ""
                self.is_checked = self.is_trusted = not self.trace.is_hand_written
                self.nodes = _scheduled(fused(self.trace.nodes, self.result), self.result)
                break

    def suits(self, x: Any) -> bool:
        cls = type(x)
        if self.refusal or not isinstance(x, SparseFeatures):
            return False
        if self.trace.needs_torch_function and not hasattr(cls, "__torch_function__"):
            return False
        known = all(name in getattr(cls, kind) for kind, name in self.trace.names)
        return known and cls.__module__.startswith("voxelops")  # not a subclass with its own sums

    def check(self, x: Any) -> None:
        """The trace's nodes, not yet fused, must do to the bit what the real `forward` does."""
        features = x._features
        may_sync = not features.is_cuda or (
            x.status is None and not torch.cuda.is_current_stream_capturing()
        )
        is_watched = torch_private.dispatch_modes() or torch_private.is_transforming()
        if is_watched or not (readback.has_values(features) and may_sync and len(features)):
            return
        token = _checking.set(True)
        try:
            with torch.no_grad():
                a, b = (x.with_features(features.clone()) for _ in range(2))
                real = original_class(self.block).forward(self.block, a)
                nodes = _scheduled(dict(enumerate(self.trace.nodes, 1)), self.result)
                if not (_equal(real, _run(nodes, b, self.result)) and _equal(a, b)):
                    self.refusal = "its trace and its real `forward` gave different results"
        finally:
            _checking.reset(token)
        self.is_checked = self.is_trusted = True

    def check_on_example(self) -> None:
        """For a model that only ever runs in a graph. A block may need what no example has."""
        if self.refusal or self.is_checked:
            return
        called = (getattr(node.run, "module", None) for node in self.trace.nodes)
        conv = next((layer for layer in called if isinstance(layer, FrozenConvolution)), None)
        if conv is None:
            return
        try:
            device = conv.weight_and_bias()[0].device
            rows = torch.arange(24, device=device)[:, None]
            coords = torch.cat([rows * 0, *(rows // n for n in range(1, 5))], 1).int()
            values = (rows * 0.7 + torch.arange(conv.in_channels, device=device) * 1.3).sin()
            if self.suits(x := conv._example(values.to(conv.out_dtype(device.type)), coords)):
                self.check(x)
        except Exception as error:
            self.doubt = f"made-up sites gave {error!r}"
        self.is_checked = False


def _explained(error: Exception) -> str:
    reason = str(error) if isinstance(error, UntraceableError) else "the tracer cannot follow it"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f.line for f in frames if f.line and Path(f.filename).parent != Path(__file__).parent]
    return f"{reason}, at `{lines[-1]}`" if lines else reason


def _scheduled(made: dict[int, Node], result: int) -> list[Any]:
    """Each node with its value, and with the values that are spent after it."""
    last_use = {used: value for value, node in made.items() for used in node.inputs}
    return [
        (value, *node, [v for v in set(node.inputs) if last_use[v] == value and v != result])
        for value, node in made.items()
    ]


def _run(nodes: list[Any], x: Any, result: int) -> Any:
    values = {0: x}
    for value, run, inputs, spent in nodes:
        values[value] = run(*[values[used] for used in inputs])
        for used in spent:
            del values[used]
    return values[result]


def _equal(a: Any, b: Any) -> bool:
    x, y = (getattr(one, "_features", one) for one in (a, b))
    return type(a) is type(b) and x.dtype == y.dtype and x.nan_to_num().equal(y.nan_to_num())


class FrozenBlock(Frozen):
    _frozen_plan: Plan | None = None

    @classmethod
    def _frozen_members(cls, original: type[Module]) -> dict[str, Any]:
        first = [*inspect.signature(original.forward).parameters, None, None][1]

        @functools.wraps(original.forward)
        def forward(self: FrozenBlock, *args: Any, **named: Any) -> Any:
            given = [*args, *(value for name, value in named.items() if name == first)]
            if len(given) == len(args) + len(named) == 1 and (
                plan := self._frozen_plan_for(given[0])
            ):
                return _run(plan.nodes, given[0], plan.result)
            return original.forward(self, *args, **named)

        return {"forward": forward}

    def _frozen_plan_for(self, x: Any) -> Plan | None:
        plan = self._frozen_plan
        if torch_private.has_global_forward_hooks():
            return None
        if torch.compiler.is_dynamo_compiling():
            holds = plan is not None and plan.is_trusted and plan.guards.hold() and plan.suits(x)
            return plan if holds else None
        # A replica of `DataParallel` has another's plan. `torch.export` only wraps the block.
        if _checking.get() or (plan is not None and vars(plan.block) is not vars(self)):
            return None
        if plan is None or not plan.guards.hold():
            plan = Plan(self)
            if not torch.compiler.is_compiling():
                self._frozen_plan = plan
        if plan.suits(x) and not plan.is_checked:
            plan.check(x)
        return plan if plan.is_trusted and plan.suits(x) else None

    def _frozen_prepare(self) -> None:
        self._frozen_plan = Plan(self)
        self._frozen_plan.check_on_example()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_frozen_plan"}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        plan, names = self._frozen_plan, {module: name for name, module in self.named_modules()}
        plan = plan if plan is not None and plan.guards.hold() else Plan(self)
        nodes = [] if plan.refusal else [node[1] for node in plan.nodes]
        notes = [_folded(run, names) for run in nodes if type(run) is Fused]
        refusal = plan.refusal and f"left alone: {plan.refusal}"
        if not (refusal or plan.is_trusted):
            refusal = f"left alone until an eager call has checked it: {plan.doubt}"
        return "\n".join(filter(None, [super().extra_repr(), refusal, *notes]))


def _folded(run: Fused, names: dict[Any, str]) -> str:
    layer = run.activate and run.activate.module
    function = "relu" if type(layer) is torch.nn.ReLU else "leaky_relu"
    activation = layer and names.get(layer, function)
    parts = [names[run.conv], names.get(run.norm), run.add and "residual", activation]
    text = " + ".join(str(part) for part in parts if part) + ", to int8" * bool(run.result_reader)
    return "" if text == names[run.conv] else f"folded: {text}"


def freeze_in_place(model: Module, choices: Mapping[Module, Choice]) -> Module:
    reasons: dict[Module, str] = {}
    for name, module in model.named_modules():
        asked = exact_class_tests(module)
        inner = [*module.modules()][1:] if "others" in asked else []
        reason = f"the `forward` of {name or 'the model'} asks for exact classes"
        reasons |= dict.fromkeys([*inner, *[module] * ("self" in asked)], reason)
    exempt, modules = set(reasons), _children_first(model)
    for module in modules:
        if isinstance(module, BATCH_NORMS):
            vars(module)["reset_running_stats"] = refuse_estimating
        if module in exempt:
            continue
        if not is_plain(module):
            reasons[module] = "it has a hook or its own `__call__`"
        if is_freezable(module):
            _freeze_convolution(module, choices.get(module))
        elif isinstance(module, SparseConvBase):
            reasons[module] = "it has its own `forward`"
        elif _holds_convolution(module) and type(module).forward is not Module.forward:
            if refusal := Plan(module).refusal:
                reasons[module] = refusal
            else:
                become(FrozenBlock, module)
                reasons.pop(module, None)
    notes = [
        f"left alone: {name or type(model).__name__}: {reasons[module]}"
        for name, module in model.named_modules()
        if module in reasons and (module not in exempt or isinstance(module, SparseConvBase))
    ]
    # A root that could not be traced keeps its class.
    if not isinstance(model, Frozen):
        vars(model)["train"] = functools.partial(stay_in_eval, model)
    if notes:
        vars(model)["extra_repr"] = functools.partial(described, model, *notes)
    return model


def _children_first(module: Module) -> list[Module]:
    inner = (one for child in module.children() for one in _children_first(child))
    return [*dict.fromkeys(inner), module]


def _holds_convolution(module: Module) -> bool:
    return any(isinstance(inner, FrozenConvolution) for inner in module.modules())


def _freeze_convolution(conv: Any, choice: Choice | None) -> None:
    become(FrozenConvolution, conv)
    if choice is not None:
        conv._frozen_note = choice.note
        if choice.tensors:
            conv._set_weight(*choice.tensors)
            conv._frozen_prepare()
