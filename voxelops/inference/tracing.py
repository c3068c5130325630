"""Reads a block's `forward` into nodes, or refuses."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from voxelops.inference import nodes, proxies
from voxelops.inference.guards import Guards
from voxelops.inference.nodes import Add, Layer, Node, Whole
from voxelops.inference.proxies import UntraceableError
from voxelops.nn import Residual, SparseSequential
from voxelops.sparse import OnChild, OnFeatures, SparseConvBase, takes_sparse
from voxelops.sparse.modules import ROW_NORMS
from voxelops.sparse.plain import is_ours, is_plain, original_class, torch_class

_NO_OPS = (torch.nn.Identity, torch.nn.Dropout)
_ROW_WISE = (*ROW_NORMS, torch.nn.LayerNorm, torch.nn.Linear)
_HAVE_MODES = (*ROW_NORMS, torch.nn.Dropout, torch.nn.RReLU)
# As they are before any patch.
_CONTAINERS = SparseSequential.forward, torch.nn.Sequential.forward, Residual.forward
_SPARSE_SEQUENTIAL, _SEQUENTIAL, _RESIDUAL = _CONTAINERS
_ON_CHILD = OnChild.forward


class Trace:
    """A `strict` trace holds only layers that are known to give sparse tensors and keep no state.

    It may therefore follow hand-written code, and be run again to check it. Any other trace goes
    through containers alone, and calls what it does not know.
    """

    def __init__(self, guards: Guards, strict: bool) -> None:
        self.guards, self.strict = guards, strict
        self.nodes: list[Node] = []
        self.sites = [0]
        """For each value, the first one that is known to be on the same sites."""
        self.names: set[tuple[str, str]] = set()
        """What the input's class must list among its `feature_names` or `replacer_names`."""
        self.needs_torch_function = self.is_hand_written = False

    def add(self, run: Callable[..., Any], *inputs: int, same_sites: bool = True) -> int:
        self.nodes.append(Node(run, inputs))
        self.sites.append(self.sites[inputs[0]] if same_sites else len(self.nodes))
        return len(self.nodes)

    def outermost(self, module: Module) -> int:
        """The value that the block returns. Only here may it be plain features."""
        self.guards.module(module)
        value, is_sparse = self._forward(module, 0)
        return value if is_sparse else self.add(nodes.features, value)

    def _forward(self, module: Any, x: int) -> tuple[int, bool]:
        forward, given = original_class(module).forward, x
        if forward is _SPARSE_SEQUENTIAL:
            writes = self.guards.attribute(module, "writes_features")
            for layer in module._modules.values():
                # Such a container changes the tensor that it got, and what an unknown layer gave.
                if writes and not takes_sparse(layer) and (x == given or not self.strict):
                    raise UntraceableError("it changes a tensor that others may hold")
                x = self.layer(layer, x)
        elif forward is _SEQUENTIAL and _iterates_plainly(module):
            for layer in module:
                x = self.whole(layer, x)
        elif forward is _RESIDUAL:
            y = self.layer(module.body, x)
            if self.guards.attribute(module, "shortcut") is not None:
                x = self.layer(module.shortcut, x)
            x = self.add(Add(True, False), y, x, same_sites=False)
        else:
            self.is_hand_written = True
            return proxies.run(self, module, x)
        return x, True

    def layer(self, module: Module, x: int) -> int:
        """As `SparseSequential` calls it."""
        self.guards.module(module)
        if _is_known(module):
            return x if torch_class(module) in _NO_OPS else self.add(Layer(module), x)
        if takes_sparse(module):
            return self.whole(module, x)
        if self.strict or _runs_known(module):
            return self.on_features(module, x)
        return self.add(Layer(module), x, same_sites=False)

    def whole(self, module: Any, x: int, *sites: int) -> int:
        """Called with the value itself."""
        self.guards.module(module)
        forward = getattr(original_class(module), "forward", None)  # a scripted one has none
        if is_plain(module) and not sites:
            if _is_known(module):
                unwraps = isinstance(module, (OnFeatures, torch.nn.Identity))
                self.needs_torch_function |= not unwraps
                return self.layer(module, x)
            if forward is _ON_CHILD:
                child = getattr(module, module.child_name)
                if self.strict or _runs_known(child):
                    return self.on_features(child, x)
            elif forward in _CONTAINERS or (self.strict and not _is_window(module)):
                value, is_sparse = self._forward(module, x)
                if is_sparse:
                    return value
        if self.strict and not (is_plain(module) and _is_window(module)):
            raise _unknown(module)
        return self.add(Whole(module), x, *sites, same_sites=False)

    def on_features(self, module: Any, x: int) -> int:
        self.guards.module(module)
        if _is_known(module):
            return self.layer(module, x)
        if torch_class(module) is not torch.nn.Sequential or not _iterates_plainly(module):
            raise _unknown(module)
        for layer in module:
            x = self.on_features(layer, x)
        return x


def is_container(module: Module) -> bool:
    return original_class(module).forward in _CONTAINERS


def _unknown(module: Module) -> UntraceableError:
    kind = "the tracer does not know" if is_plain(module) else "has a hook or its own `__call__`"
    return UntraceableError(f"it calls a {type(module).__name__} that {kind}")


def _iterates_plainly(module: Module) -> bool:
    return getattr(type(module), "__iter__", None) is torch.nn.Sequential.__iter__


def _runs_known(module: Module) -> bool:
    is_sequence = torch_class(module) is torch.nn.Sequential and _iterates_plainly(module)
    return all(map(_runs_known, module.children())) if is_sequence else _is_known(module)


def _is_window(module: Module) -> bool:
    """Whether it is one of our convolutions or pooling layers."""
    names = "kernel_size", "scale_factor", "kernel_generator"
    is_sized = isinstance(module, SparseConvBase) or any(hasattr(module, name) for name in names)
    return is_sized and is_ours(module, "forward")


def _is_known(module: Module) -> bool:
    """Whether it is a layer of torch's that keeps no state and gives a row for each row."""
    cls = torch_class(module)
    if cls is None or (module.training and isinstance(module, _HAVE_MODES)):
        return False
    is_activation = cls.__module__ == torch.nn.ReLU.__module__
    return is_activation or cls in _NO_OPS or isinstance(module, _ROW_WISE)
