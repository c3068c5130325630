"""Joins each convolution with the nodes right after it, and picks the values that stay in int8."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import KernelMap
from voxelops.inference.guards import has_own_statistics
from voxelops.inference.layers import LINEAR, FrozenConvolution
from voxelops.inference.nodes import ACTIVATIONS, Add, Layer, Node, Whole, activation_of
from voxelops.sparse.modules import ROW_NORMS
from voxelops.sparse.plain import is_ours, is_plain, torch_class


class Fused:
    """A convolution, then any of a normalisation, a sum with another value and an activation.

    The inputs are the convolution's, any that gives it sites, and any that is added.
    """

    def __init__(self, conv: FrozenConvolution, has_sites: bool) -> None:
        self.conv, self.has_sites = conv, has_sites
        self.norm: Any = None
        self.add: Add | None = None
        self.is_left = True
        """Whether the convolution gives the first operand of `add`."""
        self.activate: Layer | None = None
        # A value that may be int8 counts the input step of the convolution that reads it.
        self.takes_int8 = False
        self.other_reader: FrozenConvolution | None = None
        self.result_reader: FrozenConvolution | None = None

    def __call__(self, x: Any, *others: Any) -> Any:
        conv, add = self.conv, self.add
        if self.takes_int8 and x.sums_rows:
            x = _in_floats(x, conv)
        rounded = self.takes_int8 and x._features.dtype is torch.int8
        other = others[-1] if add else None
        activation = LINEAR if self.activate is None else activation_of(self.activate.module)
        apart = []

        def convolve(features: Tensor, map: KernelMap) -> Tensor:
            if add and not self._lines_up(x, other, map, add.whole):
                apart.append(True)
                return conv.convolve(features, map, self.norm, rounded)
            residual = None if other is None else other._features
            # A pointwise layer may pass on duplicates unseen, which the next one has to add up.
            reader = self.result_reader if rounded or map._table.shape[1] > 1 else None
            steps = _step(self.other_reader), _step(reader)
            return conv.convolve(features, map, self.norm, rounded, activation, residual, *steps)

        y = conv.run(x, convolve, *others[: self.has_sites])
        if add is None or other is None:
            return y
        if apart:
            other = other if self.other_reader is None else _in_floats(other, self.other_reader)
            y = add(y, other) if self.is_left else add(other, y)
            return y if self.activate is None else self.activate(y)
        if not self.is_left:
            y, other = other.with_features(y._features), y
        return y.joined(other) if add.whole else y

    def _lines_up(self, x: Any, other: Any, map: KernelMap, whole: bool) -> bool:
        """Whether the sum is known to go row by row, without a change of dtype or shape."""
        if type(other) is not type(x) or x.sums_rows:
            return False
        features, conv = other._features, self.conv
        is_rounded = self.other_reader is not None and features.dtype is torch.int8
        if not is_rounded and features.dtype != conv.out_dtype(features.device.type):
            return False
        return features.shape[1:] == (conv.out_channels,) and bool(other.lines_up(map, whole))


def _step(reader: FrozenConvolution | None) -> Tensor | None:
    return None if reader is None else reader._buffers["input_step"]


def _in_floats(x: Any, reader: FrozenConvolution) -> Any:
    features = x._features
    if features.dtype is not torch.int8:
        return x
    values = features.float()
    values = values.masked_fill(values == -128, torch.nan) * _step(reader)
    return x.with_features(values.to(reader.out_dtype(features.device.type)))


def fused(nodes: list[Node], result: int) -> dict[int, Node]:
    """The nodes in their order, by the value that each makes."""
    uses = Counter([result, *(value for node in nodes for value in node.inputs)])
    made: dict[int, Node] = {}
    for value, node in enumerate(nodes, 1):
        conv, has_sites = node.run.module if type(node.run) is Whole else None, len(node.inputs) > 1
        if isinstance(conv, FrozenConvolution) and _takes_epilogue(conv):
            takes_them = conv.takes_sites or not has_sites
            made[value] = Node(Fused(conv, has_sites), node.inputs) if takes_them else node
            continue
        # Results of convolutions that nothing else sees, so that a sum may also be in place.
        private = [v for v in node.inputs if uses[v] == 1 and v and type(made[v].run) is Fused]
        for between in sorted(private, reverse=True):
            # The convolution now runs after these.
            passed = [later.run for v, later in made.items() if v > between]
            if all(map(_changes_nothing, passed)) and (
                joined := _joined(made[between], node, between, node.inputs[0] in private)
            ):
                del made[between]
                node = joined
                break
        made[value] = node
    for value, node in made.items():
        if value != result:
            _keep_in_int8(node.run, value, made)
    return made


def _takes_epilogue(conv: FrozenConvolution) -> bool:
    """Another's code could change the result, which would by then be the activation's."""
    return is_plain(conv) and is_ours(conv, "forward", "run")


def _changes_nothing(run: Any) -> bool:
    """For the nodes of a residual block's shortcut."""
    plain = type(run) is Layer and torch_class(run.module) is not None
    return plain and isinstance(run.module, (torch.nn.Linear, torch.nn.BatchNorm1d))


def _joined(last: Node, node: Node, between: int, unseen: bool) -> Node | None:
    host, run = last.run, node.run
    if not isinstance(host, Fused) or host.activate:
        return None
    module: Any = run.module if type(run) is Layer else None
    cls = None if module is None else torch_class(module)
    if cls in ACTIVATIONS:
        host.activate = Layer(module)
        return last
    if host.add is not None:
        return None
    if isinstance(run, Add) and (unseen or not run.inplace):
        host.add, host.is_left = run, node.inputs[0] == between
        return Node(host, (*last.inputs, node.inputs[host.is_left]))
    is_constant = isinstance(module, ROW_NORMS) and not module.training
    if cls and is_constant and has_own_statistics(module) and host.norm is None:
        host.norm = module
        return last
    return None


def _keep_in_int8(maker: Any, value: int, made: dict[int, Node]) -> None:
    """If only int8 convolutions touch the value, and just one of them convolves it."""
    users: list[tuple[Any, int]] = [
        (run, at)
        for run, inputs in made.values()
        for at, used in enumerate(inputs)
        if used == value
    ]
    readers = [run for run, at in users if at == 0]
    touching = [maker, *(run for run, _ in users)]
    if len(readers) == 1 and all(type(run) is Fused and run.conv.is_int8 for run in touching):
        maker.result_reader, readers[0].takes_int8 = readers[0].conv, True
        for run, at in users:
            if at == 1 + run.has_sites:
                run.other_reader = readers[0].conv
