"""The import hook behind `install()`. It imports voxelops only when a peer is asked for."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOME = "voxelops.compat."
_PCDET = "pcdet.ops.iou3d_nms.iou3d_nms_utils"
_SPLAT = ("add_pointclouds_to_volumes", "add_points_features_to_volume_densities_features")

# Modules that are kept where installed: our module, and the names in them that it takes over.
# One that is not installed is made, with all of our module's names.
_OVERLAYS: dict[str, tuple[str | None, Sequence[str]]] = {
    "cumm": (None, ()),
    "mmcv": (None, ()),
    "mmcv.ops": ("mmcv", ()),
    "mmcv.ops.diff_iou_rotated": ("mmcv", ("diff_iou_rotated_2d", "diff_iou_rotated_3d")),
    # mmcv's own wrappers select a GPU before they reach `_ext`, even for CPU tensors.
    "mmcv.ops.points_in_boxes": ("mmcv", ("points_in_boxes_all", "points_in_boxes_part")),
    "pytorch3d": (None, ()),
    "pytorch3d.ops": ("pytorch3d", ()),
    "pytorch3d.ops.points_to_volumes": ("pytorch3d", _SPLAT),
}
# It is too late to switch on once any of these is imported.
REPLACED = ("spconv", "mmcv._ext", "pytorch3d.ops.points_to_volumes", _PCDET)


def _ours(name: str) -> ModuleType:
    return importlib.import_module(_HOME + name)


class _Loader:
    """Lets `fill` set up the new module, after the peer's own loader if one is given."""

    def __init__(self, fill: Callable[[ModuleType], None], peer: Any = None) -> None:
        self._fill, self._peer = fill, peer

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._peer:
            self._peer.exec_module(module)
        self._fill(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_peer"), name)


def _spec(name: str, fill: Callable[[ModuleType], None], *, package: bool = False) -> ModuleSpec:
    loader: Any = _Loader(fill)
    return ModuleSpec(name, loader, is_package=package)


def _alias(name: str, ours: str) -> ModuleSpec | None:
    """Imports give whatever a loader leaves in `sys.modules`, so both names get one object."""
    if importlib.util.find_spec(_HOME + ours) is None:
        return None
    return _spec(name, lambda _: sys.modules.update({name: _ours(ours)}))


def _overlay(name: str, peer: ModuleSpec | None) -> ModuleSpec:
    source, replaced = _OVERLAYS[name]

    def fill(module: ModuleType) -> None:
        if source:
            names = replaced if peer else _ours(source).__all__
            vars(module).update({key: getattr(_ours(source), key) for key in names})
        elif name == "cumm":
            importlib.import_module("cumm.tensorview")

    if peer is None:
        return _spec(name, fill, package=True)
    if replaced:
        loader: Any = _Loader(fill, peer.loader)
        peer.loader = loader
    return peer


class _Finder:
    voxelops_drop_ins = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_spconv = name.partition(".")[0] == "spconv"
        if not (is_spconv or name in _OVERLAYS or name in (_PCDET, "mmcv._ext", "cumm.tensorview")):
            return None
        # A child process may belong to another environment.
        if importlib.util.find_spec("voxelops") is None:
            return None
        if is_spconv or name == _PCDET:
            return _alias(name, name if is_spconv else "iou3d_nms_utils")
        others = [
            f for f in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(f, "find_spec")
        ]
        peer = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if name == "mmcv._ext":
            return _spec(name, lambda module: _ours("mmcv._ext").fill(module, peer))
        if name == "cumm.tensorview":
            return peer or _alias(name, "tensorview")
        return _overlay(name, peer)


def is_active() -> bool:
    """By a mark, since a child process loads this file under two names."""
    return any(hasattr(finder, "voxelops_drop_ins") for finder in sys.meta_path)


def activate() -> None:
    if not is_active():
        sys.meta_path.insert(0, _Finder())
