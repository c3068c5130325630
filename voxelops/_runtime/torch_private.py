"""The private names of torch that the package uses. Check these first on a new torch release.

Only `compat/_hook/cpu.py` has others: it patches torch, and runs before the package is imported.
`bindings/python_cpu.h` finds OpenMP through the file of `torch._C`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.jit._builtins import _register_builtin
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data._utils.collate import default_collate_fn_map

T = TypeVar("T")

pytree = _pytree

# torch documents this table as the way to extend `default_collate`.
collate_functions = default_collate_fn_map

# Assertions that a graph keeps: on sizes, and on a tensor's value without a sync.
check: Callable[..., None] = torch._check_value
promise: Callable[..., None] = torch._check  # the only one whose message torch 2.10 compiles
assert_async = torch._assert_async
VALUE_ASSERTIONS = torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg
SIZE_ASSERTION = torch.ops.aten._assert_scalar.default

# Who else needs to see a call. torch has no public way to ask.
dispatch_modes = torch._C._len_torch_dispatch_stack
is_profiling = torch._C._autograd._profiler_enabled
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_jit_tracing = torch._C._is_tracing  # `torch.jit.is_tracing` costs three calls

# How a subclass's `__torch_function__` calls the function itself.
without_subclasses = torch._C.DisableTorchFunctionSubclass

# torch.func
is_transforming = torch._C._are_functorch_transforms_active
is_func_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
unwrap_if_dead = torch._C._functorch.unwrap_if_dead

# What an autograd kernel needs to call the kernel below it.
below_autograd = torch._C._AutoDispatchBelowAutograd
AFTER_AUTOGRAD = torch._C._after_autograd_keyset
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled

# `torch.compiler.disable` would import the compiler, which takes a second.
disable_dynamo = _disable_dynamo

# Makes TorchScript call an operator in place of a function.
register_builtin = _register_builtin

# What optimizers and averaged models call for a list of `copy_`.
foreach_copy = torch._foreach_copy_

# Keeps the current CUDA stream busy for a number of cycles.
cuda_sleep: Callable[[int], None] = torch.cuda._sleep


def constant_result(function: Callable[..., T]) -> Callable[..., T]:
    """What `torch.compiler.assume_constant_result` does, without importing the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@contextlib.contextmanager
def any_size() -> Iterator[Any]:
    """An export then fixes no size whose example is 0 or 1, and asserts each branch on a size.

    The result's `needs_rows` tells whether one was on a count that depends on the data.
    """
    from torch.fx.experimental import _config, symbolic_shapes  # slow to import

    class Sizes(symbolic_shapes.ShapeEnv):
        needs_rows = is_closed = False

        def create_symbol(self, *args: Any, **named: Any) -> Any:
            """torch takes an input's size for positive, and so would not notice a test for 0."""
            named["positive"] = None
            size = super().create_symbol(*args, **named)
            if size.is_symbol:
                self.constrain_symbol_range(size, 0, self.var_to_range[size].upper)
            return size

        def evaluate_sym_node(self, sym_node: Any, *args: Any, **named: Any) -> Any:
            """A branch on a count that only the data can tell goes on as if there were rows."""
            try:
                return super().evaluate_sym_node(sym_node, *args, **named)
            except symbolic_shapes.GuardOnDataDependentSymNode:
                if self.is_closed:  # a new assertion would not get into the program
                    raise
            counts = sym_node.expr.free_symbols & self.size_like
            for count in filter(self.is_unbacked_symint, counts):
                self.guard_or_defer_runtime_assert(count >= 1, "a branch on having no rows")
            self.needs_rows = True
            return super().evaluate_sym_node(sym_node, *args, **named)

    sizes = Sizes(tracked_fakes=[], prefer_deferred_runtime_asserts_over_guards=True)
    # `torch.export` goes on with the fake mode of a trace that is under way.
    mode = FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True, export=True)
    with tracing(TracingContext(mode)), _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        yield sizes
    sizes.is_closed = True


def decompose_in_traces(overload: Any, function: Callable[..., Any]) -> None:
    """`function` gets torch's own decomposition, then the arguments. Eager calls never see it."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    theirs = overload.py_kernels.get(key) or functools.partial(overload._op_dk, key)
    if getattr(theirs, "func", None) is not function:
        overload.py_kernels.pop(key, None)
        overload.py_impl(key)(functools.partial(function, theirs))


def schema(overload: Any) -> Any:
    return overload._schema


class DispatchMode(TorchDispatchMode):
    """Sees every operator that is called within it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first use would import the compiler


def release_saved(ctx: Any) -> None:
    """In the middle of a function's `backward`, unless the caller retains the graph."""
    ctx.maybe_clear_saved_tensors()


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def has_global_forward_hooks() -> bool:
    module = torch.nn.modules.module
    return bool(module._global_forward_hooks or module._global_forward_pre_hooks)


def has_global_hooks() -> bool:
    module = torch.nn.modules.module
    backward = module._global_backward_hooks or module._global_backward_pre_hooks
    return bool(backward) or has_global_forward_hooks()


def is_wrapped(module: torch.nn.Module) -> bool:
    """Whether it has backward hooks, or `Module.compile` has taken over its calls."""
    return bool(module._backward_hooks or module._backward_pre_hooks or module._compiled_call_impl)


def version(tensor: torch.Tensor) -> int:
    """The count of in-place changes. Writes through `.data` or NumPy do not move it."""
    return tensor._version
