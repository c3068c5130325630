"""The derivatives of operators, backward and forward, written against their arguments' names."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from voxelops._runtime import torch_private


class Call(SimpleNamespace):
    """One call, as a rule sees it: the plain arguments and the saved tensors, by name."""

    shapes: Mapping[str, torch.Size]
    """Of every tensor argument."""
    needs: Mapping[str, bool]
    """Whether each argument wants a gradient."""


Tensors = Mapping[str, Tensor | None]
Saves = Sequence[str] | Callable[[Call], Tensors]
F = TypeVar("F", bound=Callable[..., Any])

_by_name: dict[str, "Derivatives"] = {}


def gradient(op: Callable[..., Any], saves: Saves = ()) -> Callable[[F], F]:
    """Register `rule(call, *result gradients)`, which returns the arguments' gradients by name.

    `saves` names the tensors that the op's rules need, or picks them from the whole call. A result
    that nothing used has None for a gradient.
    """

    def register(rule: F) -> F:
        _by_name[op.__name__].backward, _by_name[op.__name__].saves = rule, saves
        return rule

    return register


def tangent(op: Callable[..., Any]) -> Callable[[F], F]:
    """Register `rule(call, tangents by name)`, which returns the first result's tangent."""

    def register(rule: F) -> F:
        _by_name[op.__name__].forward = rule
        return rule

    return register


def rerun(op: Callable[..., Any], call: Call, **changes: Any) -> Any:
    """The op on the call's arguments, some of which are replaced."""
    values = vars(call) | changes
    return op(*(values[name] for name in _by_name[op.__name__].arguments))


def linear(op: Callable[..., Any], *arguments: str, **fixed: Any) -> None:
    """The tangent of an op that is linear in each of these, once others have `fixed` values."""

    @tangent(op)
    def _(call: Call, tangents: Tensors) -> Any:
        moved = [name for name in arguments if tangents[name] is not None]
        terms = [rerun(op, call, **fixed, **{name: tangents[name]}) for name in moved]
        return sum(terms[1:], terms[0])


def no_gradient(op: Callable[..., Any], message: str, saves: Saves = ()) -> None:
    @gradient(op, saves)
    def _(*_: Any) -> NoReturn:
        raise NotImplementedError(message)


class Derivatives:
    """One operator's rules, and the autograd functions that follow them."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        results: Sequence[str],
        tensors: Sequence[int],
        compute: Callable[[Sequence[Any]], Any],
    ) -> None:
        self.name, self.arguments, self.results, self.tensors = name, arguments, results, tensors
        self._places = {name: at for at, name in enumerate([*arguments, *results])}
        self.saves: Saves = ()
        self.backward: Callable[..., Tensors] | None = None
        self.forward: Callable[[Call, Tensors], Tensor] | None = None
        _by_name[name] = self

        def forward(ctx: Any, *args: Any) -> Any:
            results = compute(args)
            self._setup(ctx, args, results)
            return results

        def function(**methods: Callable[..., Any]) -> Any:
            methods.update(backward=self._backward, jvp=self._jvp)
            members = {key: staticmethod(method) for key, method in methods.items()}
            return type(name.title().replace("_", ""), (torch.autograd.Function,), members)

        # The Python half of `Function.apply` only serves `torch.func`, and costs as much as an op.
        plain = function(forward=forward)
        self._apply_plain = super(torch.autograd.Function, plain).apply  # type: ignore[misc]
        self._split = function(forward=lambda *args: compute(args), setup_context=self._setup)
        self._split.generate_vmap_rule = True

    def apply(self, args: Sequence[Any]) -> Any:
        transforming = torch_private.is_transforming()
        return (self._split.apply if transforming else self._apply_plain)(*args)

    def _setup(self, ctx: Any, args: Sequence[Any], results: Any) -> None:
        results = results if isinstance(results, tuple) else (results,)
        everything, names = (*args, *results), self.saves
        if callable(names):
            chosen = names(Call(**dict(zip(self._places, everything, strict=True))))
            names, saved = tuple(chosen), list(chosen.values())
        else:
            saved = [everything[self._places[name]] for name in names]
        # The arguments, with each tensor's shape in its place.
        outline = list(args)
        for at in self.tensors:
            if args[at] is not None:
                outline[at] = args[at].shape
        ctx.outline, ctx.saved_names = outline, names
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        if torch_private.in_forward_mode():
            ctx.is_real = any(result.is_floating_point() for result in results)
            ctx.save_for_forward(*saved)

    def _call(self, ctx: Any) -> Call:
        values = dict(zip(self.arguments, ctx.outline, strict=True))
        given = [self.arguments[at] for at in self.tensors if ctx.outline[at] is not None]
        shapes = {name: values.pop(name) for name in given}
        for name, tensor in zip(ctx.saved_names, ctx.saved_tensors, strict=True):
            # `torch.func.vjp` leaves its wrappers on what was saved.
            values[name] = None if tensor is None else torch_private.unwrap_if_dead(tensor)
        return Call(shapes=shapes, **values)

    def _backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(grad is None for grad in grads):
            return (None,) * len(self.arguments)
        if self.backward is None:
            raise NotImplementedError(f"voxelops::{self.name} has no derivative")
        call = self._call(ctx)
        call.needs = dict(zip(self.arguments, ctx.needs_input_grad, strict=False))
        found = self.backward(call, *grads)
        return tuple(found.get(name) if call.needs.get(name) else None for name in self.arguments)

    def _jvp(self, ctx: Any, *tangents: Tensor | None) -> Any:
        first = None
        if ctx.is_real:
            if self.forward is None:
                raise NotImplementedError(f"voxelops::{self.name} has no forward-mode derivative")
            first = self.forward(self._call(ctx), dict(zip(self.arguments, tangents, strict=True)))
        return first if len(self.results) == 1 else (first, *[None] * (len(self.results) - 1))
