"""Adding up the windows that one call of a model applies, and refusing other ways between rows."""

from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import torch_private
from voxelops.sparse import Coordinates
from voxelops.sparse.links import Link

Scale = tuple[Fraction, ...]

# These take features from other rows, at a distance that no window states.
_TORCH_INDEXING = {
    *("index", "index_select", "index_add", "index_put", "index_copy", "index_reduce", "gather"),
    *("scatter", "scatter_add", "scatter_reduce", "take", "roll", "flip", "convolution"),
    *("sort", "topk", "cumsum", "_cdist_forward", "_euclidean_dist", "grid_sampler_3d"),
}
_BY_DIMENSION = {"index_select", "gather", "scatter", "sort", "topk", "cumsum", "flip", "roll"}
_ROW_BY_ROW = {"round_to_int8"}


class NotLocalError(ValueError):
    """Something in the model looks further than its windows say."""


class NoSitesError(NotLocalError):
    """A layer has left no site, so what comes after it cannot be seen."""


class Windows(torch_private.DispatchMode):
    """How far before and after an output's place its inputs lie, in cells of the first level.

    Every window that is applied counts, so parallel branches add up to more than they need.
    """

    def __init__(self, sites: Coordinates) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        ndim = len(sites.shape)
        self.levels: list[tuple[Coordinates, Scale]] = [(sites, (Fraction(1),) * ndim)]
        self.before, self.after = [Fraction(0)] * ndim, [Fraction(0)] * ndim
        # By the address of a table or an index, which is kept so that no other can take its place.
        self.extents: dict[int, tuple[Tensor, Scale, Scale]] = {}
        self.sorted: list[Coordinates] = []

    def scale_of(self, sites: Coordinates) -> Scale | None:
        """The size of a cell of these sites, if layers made them from the first level."""
        for known, scale in self.levels:
            if known.cells is sites.cells:
                return scale
        equal = (s for known, s in self.levels if torch.equal(known.rows(), sites.rows()))
        return next(equal, None)

    def is_sorted(self, sites: Coordinates) -> bool:
        return any(torch.equal(known.rows(), sites.rows()) for known in self.sorted)

    def link(self, link: Link) -> None:
        """Notes a table or an index that the sparse core has made."""
        scales = {self.scale_of(sites) for sites in link.inputs}
        if len(scales) > 1 or (scale := scales.pop()) is None:
            return
        window, before = link.window, (Fraction(0),) * len(scale)
        after, outputs = before, scale
        if window is not None:
            window = window.centered() if window.kind == "submanifold" else window
            up = window.kind == "transposed"
            outputs = tuple(
                s / n if up else s * n for s, n in zip(scale, window.stride, strict=True)
            )
            axes = list(zip(outputs if up else scale, window.padding, window.spans(), strict=True))
            before = tuple(cell * padding for cell, padding, _ in axes)
            after = tuple(cell * (span - 1 - padding) for cell, padding, span in axes)
            before, after = (after, before) if up else (before, after)
        self.extents[link.rows.data_ptr()] = link.rows, before, after
        if link.outputs is not None:
            self.levels.append((link.outputs, outputs))
            # A subset keeps the order of its inputs, and all other new sites are sorted.
            is_subset = window is None and len(link.inputs) == 1
            if not is_subset or self.is_sorted(link.inputs[0]):
                self.sorted.append(link.outputs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__.rstrip("_")
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        if name == "reverse_table" and (known := self.extents.get(args[0].data_ptr())):
            self.extents[result.data_ptr()] = result, known[2], known[1]
        elif not tensors or not (tensors[0].is_floating_point() or tensors[0].dtype == torch.int8):
            pass  # work on coordinates
        elif op.namespace == "voxelops" and name not in _ROW_BY_ROW:
            indices = [t for t in tensors if t.dtype in (torch.int32, torch.int64)]
            self._apply(indices[0] if indices else None, f"voxelops's {name}")
        elif name in _TORCH_INDEXING and _is_across_rows(name, args, kwargs or {}):
            raise NotLocalError(f"it mixes rows through torch's {name}, whose reach is not known")
        return result

    def _apply(self, rows: Tensor | None, name: str) -> None:
        if rows is not None and not rows.numel():
            raise NoSitesError("it leaves no site of a sample, so the reach cannot be followed")
        if rows is None or rows.data_ptr() not in self.extents:
            raise NotLocalError(f"it mixes rows through {name}, whose reach is not known")
        _, before, after = self.extents[rows.data_ptr()]
        self.before = [
            total + max(n, Fraction(0)) for total, n in zip(self.before, before, strict=True)
        ]
        self.after = [
            total + max(n, Fraction(0)) for total, n in zip(self.after, after, strict=True)
        ]


def _is_across_rows(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    source = args[0]
    if isinstance(source, torch.nn.Parameter):  # a learned table
        return False
    if name in ("index", "index_put"):
        return args[1][0] is not None and args[1][0].dtype != torch.bool
    if name == "convolution":
        return any(size > 1 for size in args[1].shape[2:])
    if name not in _BY_DIMENSION:
        return True
    at = 2 if name in ("topk", "roll") else 1
    dims = args[at] if len(args) > at else kwargs.get("dim", 0 if name == "roll" else -1)
    return any(
        dim % max(source.ndim, 1) == 0 for dim in (dims if isinstance(dims, list) else [dims])
    )
