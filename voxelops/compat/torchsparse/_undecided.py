"""Coordinates that are one scan for one version, and a batch of flat scans for the other."""

from collections.abc import Callable
from typing import Any

from voxelops._runtime import readback
from voxelops.compat.torchsparse import _versions
from voxelops.compat.torchsparse.tensor import SparseTensor


class Undecided(SparseTensor):
    """A layer's result for each version. To read it, a program has to show which it is for."""

    def __init__(self, results: dict[str, SparseTensor]) -> None:
        self._results = results

    def __getattr__(self, name: str) -> Any:
        shown = "1.4" if name in ("cmaps", "kmaps") else None  # 2.1 has these only in `_caches`
        return getattr(self._as(_versions.required(_versions.chosen() or shown)), name)

    def __getstate__(self) -> dict[str, Any]:
        return self._as(_versions.required(_versions.chosen())).__getstate__()

    @property  # type: ignore[misc]
    def _caches(self) -> Any:
        return self._as(_versions.chosen() or "2.1")._caches

    def _as(self, version: str) -> SparseTensor:
        self.__dict__, self.__class__ = vars(self._results[version]), SparseTensor  # type: ignore[assignment]
        return self


def both_ways(layer: Callable[[SparseTensor], SparseTensor], x: SparseTensor) -> Undecided | None:
    """None unless the choice is still open, and `x` has such coordinates."""
    if type(x) is Undecided:
        inputs = x._results
    elif x.version or _versions.chosen() or not _is_one_scan(x) or x._fitting():
        return None
    else:
        inputs = {version: x.with_features(x._features) for version in _versions.VERSIONS}
        for version, one in inputs.items():
            one.version = version
    try:
        return Undecided({version: layer(one) for version, one in inputs.items()})
    except ValueError:
        return None


def _is_one_scan(x: SparseTensor) -> bool:
    is_readable = x.batch_size is None and readback.has_values(x.coords)
    return is_readable and x.coords.shape[1:] == (4,) and not x.coords[:, ::3].any(0).all()
