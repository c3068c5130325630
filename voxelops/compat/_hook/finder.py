"""The import hook behind `install()`. It imports voxelops only when a peer is asked for."""

import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import CPU_VARIABLE
from .imports import (
    ALIASES,
    EXTENSIONS,
    FALLBACKS,
    ONLY_BESIDE,
    OVERLAYS,
    PACKAGES,
    PATCHES,
    UNLESS_BUILT,
    UNLISTED,
)

_PATHS = {*ALIASES, *EXTENSIONS, *FALLBACKS, *OVERLAYS, *PACKAGES, *PATCHES}
_Fill = Callable[[ModuleType], None]


class _Loader:
    """Lets `fill` set up the new module, and otherwise stands for the peer's loader."""

    def __init__(self, fill: _Fill, peer: Any = None) -> None:
        self.exec_module, self._peer = fill, peer

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_peer"), name)


def _spec(name: str, fill: _Fill, *, package: bool = False) -> ModuleSpec:
    loader: Any = _Loader(fill)
    return ModuleSpec(name, loader, is_package=package)


def _followed(peer: ModuleSpec, then: _Fill, *, optional: bool = False) -> ModuleSpec:
    """The peer's module, which `then` changes. If `optional`, it need not load."""
    theirs: Any = peer.loader

    def fill(module: ModuleType) -> None:
        try:
            if theirs:  # a namespace package has none
                theirs.exec_module(module)
        except (ImportError, OSError) as error:
            if not optional:
                raise
            vars(module)["__unusable__"] = f"; the installed {peer.name} does not load: {error}"
        then(module)

    loader: Any = _Loader(fill, theirs)
    peer.loader = loader
    return peer


def _alias(name: str, ours: str) -> ModuleSpec | None:
    """Imports give whatever a loader leaves in `sys.modules`, so both names get one object."""
    if importlib.util.find_spec(ours) is None:
        return None
    return _spec(name, lambda _: sys.modules.update({name: importlib.import_module(ours)}))


def _overlay(name: str, peer: ModuleSpec | None) -> ModuleSpec:
    source, replaced = OVERLAYS[name]

    def fill(module: ModuleType) -> None:
        if name in UNLESS_BUILT and importlib.import_module(UNLESS_BUILT[name]).__built__:
            return
        ours = importlib.import_module(source)
        whole = replaced == "*" or not (peer or "._" in source)
        for key in [*(ours.__all__ if whole else ()), *(() if replaced == "*" else replaced)]:
            if not peer and f"{name}.{key}" in OVERLAYS:
                importlib.import_module(f"{name}.{key}")  # later, it would hide the function
            setattr(module, key, getattr(ours, key))
        if replaced == "*":
            reason = vars(module).get("__unusable__", "")
            vars(module).setdefault("__getattr__", partial(_other, ours, reason))

    if peer is None:
        return _spec(name, fill, package=True)
    return _followed(peer, fill, optional=replaced == "*") if replaced else peer


def _other(ours: ModuleType, reason: str, key: str) -> Any:
    """Its version, and the names that only raise."""
    try:
        return getattr(ours, key)
    except AttributeError as error:
        raise AttributeError(f"{error}{reason}") from None


def _fill_package(module: ModuleType) -> None:
    """Programs reach the fallbacks in a package as its attributes."""
    for name in FALLBACKS:
        if name.rpartition(".")[0] == module.__name__:
            importlib.import_module(name)


def _fill_extension(compiled: ModuleSpec | None, module: ModuleType) -> None:
    """Our functions, and a compiled peer's others."""
    from voxelops.compat._unsupported import other_function

    name, peer = module.__name__, None
    needs = f"a compiled {name}"
    if compiled and compiled.loader:
        try:
            peer = importlib.util.module_from_spec(compiled)
            compiled.loader.exec_module(peer)
        except ImportError as error:
            peer, needs = None, f"{needs}, and the installed one does not load: {error}"
    sys.modules[name] = module  # loading an extension registers it under this name
    functions = importlib.import_module(EXTENSIONS[name]).FUNCTIONS
    other = partial(other_function, peer, needs)
    vars(module).update(functions, __getattr__=other, __built__=bool(peer))


def set_up_torch() -> None:
    if importlib.util.find_spec("voxelops"):  # a child process may belong to another environment
        for name in (".checkpoints", ".numpy_names"):
            importlib.import_module(name, __package__).activate()
    if os.environ.get(CPU_VARIABLE) == "1":
        importlib.import_module(".cpu", __package__).activate()


def _without_unlisted(find_spec: Callable[..., ModuleSpec | None]) -> Callable[..., Any]:
    @wraps(find_spec)
    def find(name: str, package: str | None = None) -> ModuleSpec | None:
        spec = find_spec(name, package)
        return None if name in UNLISTED and spec and not spec.origin else spec

    return find


class _Finder:
    voxelops_drop_ins = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "torch":
            peer = self._theirs(name, path)
            return peer and _followed(peer, lambda _: set_up_torch())
        package, _, leaf = name.rpartition(".")
        ours = str(getattr(sys.modules.get(package), "__name__", package))
        is_within_alias = ours != package and ours.startswith("voxelops.compat.")
        if is_within_alias and name not in ALIASES and name not in EXTENSIONS:
            return _alias(name, f"{ours}.{leaf}")
        # A child process may belong to another environment.
        if name not in _PATHS or importlib.util.find_spec("voxelops") is None:
            return None
        if name in ALIASES:
            return _alias(name, ALIASES[name])
        if name in ONLY_BESIDE and not any(Path(at, ONLY_BESIDE[name]).exists() for at in path):
            return None
        peer = self._theirs(name, path)
        if name in EXTENSIONS:
            return _spec(name, partial(_fill_extension, peer))
        if name in FALLBACKS and not peer:
            return _alias(name, FALLBACKS[name])
        if name in PACKAGES and not peer:
            return _spec(name, _fill_package, package=True)
        spec = _overlay(name, peer) if name in OVERLAYS else peer
        if peer and spec and name in PATCHES:
            return _followed(spec, lambda module: pkgutil.resolve_name(PATCHES[name])(module))
        return spec

    def _theirs(self, name: str, path: Any) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)


def is_active() -> bool:
    """By a mark, since a child process loads this file under two names."""
    return any(hasattr(finder, "voxelops_drop_ins") for finder in sys.meta_path)


def activate() -> None:
    if not is_active():
        sys.meta_path.insert(0, _Finder())
        importlib.util.find_spec = _without_unlisted(importlib.util.find_spec)
