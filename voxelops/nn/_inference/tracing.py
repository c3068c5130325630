"""Reads a block's `forward` into steps, or gives up."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from voxelops.nn._base import Residual
from voxelops.nn._inference import stand_ins
from voxelops.nn._inference.classes import is_ours, is_plain, original_class
from voxelops.nn._inference.dialects import Dialect
from voxelops.nn._inference.layers import FrozenConvolution
from voxelops.nn._inference.stand_ins import UnreadableError
from voxelops.nn._inference.steps import Add, Layer, Step, Whole, torch_class
from voxelops.sparse import OnChild, OnFeatures

_NO_OPS = (torch.nn.Identity, torch.nn.Dropout)
_ROW_WISE = (
    *(torch.nn.BatchNorm1d, torch.nn.SyncBatchNorm, torch.nn.LayerNorm, torch.nn.Linear),
    *(torch.nn.ReLU, torch.nn.LeakyReLU, torch.nn.Hardtanh, torch.nn.GELU, torch.nn.SiLU),
)


class Trace:
    """The steps so far, and what must stay as it is for them to be right."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.steps: list[Step] = []
        self.sites = [0]
        """For each value, the first one that is known to be on the same sites."""
        self.modules: list[Module] = []
        """Those whose calls the steps may leave out."""
        self.settings: list[tuple[Module, str, Any]] = []

    def add(self, run: Callable[..., Any], *inputs: int, same_sites: bool = True) -> int:
        self.steps.append(Step(run, inputs))
        self.sites.append(self.sites[inputs[0]] if same_sites else len(self.steps))
        return len(self.steps)

    def outermost(self, module: Module) -> int:
        """The value that the block returns. Only here may it be plain features."""
        value, is_sparse = self._forward(module, 0, False)
        return value if is_sparse else self.add(self.dialect.features_of, value)

    def _forward(self, module: Any, x: int, strict: bool) -> tuple[int, bool]:
        """With `strict`, every value has to be a sparse tensor, so no unknown layer may run."""
        forward, given = original_class(module).forward, x
        if forward is self.dialect.sequence:
            for layer in module._modules.values():
                if x == given and module.writes_features and not self.dialect.takes_sparse(layer):
                    raise UnreadableError
                x = self.layer(layer, x, strict)
        elif forward is torch.nn.Sequential.forward:
            for layer in module:
                x = self.whole(layer, x, strict)
        elif forward is Residual.forward:
            y = self.layer(module.body, x, strict)
            x = x if module.shortcut is None else self.layer(module.shortcut, x, strict)
            x = self.add(Add(self.dialect, True, False), y, x, same_sites=False)
        else:
            return stand_ins.run(self, module, x)
        return x, True

    def layer(self, module: Module, x: int, strict: bool) -> int:
        """As `SparseSequential` calls it."""
        if _is_known(module):
            self.modules.append(module)
            if torch_class(module) in _NO_OPS:
                return x
            return self.add(Layer(self.dialect, module), x)
        if self.dialect.takes_sparse(module):
            return self.whole(module, x, strict)
        if torch_class(module) is torch.nn.Sequential and all(map(_is_known, module.children())):
            return self.on_features(module, x)
        if strict:
            raise UnreadableError
        return self.add(Layer(self.dialect, module), x, same_sites=False)

    def whole(self, module: Module, x: int, strict: bool, *sites: int) -> int:
        """Called with the value itself."""
        if isinstance(module, FrozenConvolution) and is_plain(module):
            self.modules.append(module)
        elif not sites and (value := self._inlined(module, x, strict)) is not None:
            return value
        elif strict and not _is_window(module):
            raise UnreadableError
        return self.add(Whole(module), x, *sites, same_sites=False)

    def _inlined(self, module: Module, x: int, strict: bool) -> int | None:
        unwraps = isinstance(module, OnFeatures) or torch_class(module) in _NO_OPS
        if unwraps and _is_known(module):
            return self.layer(module, x, strict)
        if not module._modules or not is_plain(module):
            return None
        lists: tuple[list[Any], ...] = self.steps, self.sites, self.modules, self.settings
        lengths = [len(items) for items in lists]
        self.modules.append(module)
        with contextlib.suppress(Exception):
            if is_ours(module) and isinstance(module, OnChild):
                return self.on_features(getattr(module, module.child_name), x)
            value, is_sparse = self._forward(module, x, strict)
            if is_sparse:
                return value
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]
        return None

    def on_features(self, module: Any, x: int) -> int:
        if torch_class(module) is torch.nn.Sequential:
            self.modules.append(module)
            for layer in module:
                x = self.on_features(layer, x)
            return x
        if not _is_known(module):
            raise UnreadableError
        return self.layer(module, x, True)


def _is_window(module: Module) -> bool:
    """Whether it is one of our pooling layers, which give sparse tensors."""
    sized = any(
        hasattr(module, name) for name in ("kernel_size", "scale_factor", "kernel_generator")
    )
    return sized and is_ours(module) and is_plain(module)


def _is_known(module: Module) -> bool:
    cls = torch_class(module)
    return (
        not module.training if cls in _NO_OPS else cls is not None and isinstance(module, _ROW_WISE)
    )
