"""The import paths that `install()` takes over, gathered from each peer's `_imports.py`.

Such a file imports nothing, since every child process reads it at start-up. It sets any of the
tables below. Keys are the peer's import paths, and our modules are named relative to the file's
folder: "." is the folder itself, "._ext" a module in it and "..mmcv" another peer's.
"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ALIASES: dict[str, str] = {}
"""Our module, with its submodules, even where the peer is installed."""

FALLBACKS: dict[str, str] = {}
"""The same, only where the peer's is absent."""

PACKAGES: list[str] = []
"""Left alone where installed. Otherwise made empty, to hold the paths below them."""

EXTENSIONS: dict[str, str] = {}
"""Compiled modules. Each gets our module's `FUNCTIONS`, and keeps its others if it was built."""

OVERLAYS: dict[str, tuple[str, Sequence[str]]] = {}
"""Our module, and the names that it replaces in the peer's, or "*" for its `__all__`.

With "*" the peer's module need not load. One that is not installed is made: with all of our
module's names if that is a public one, else with those listed.
"""

UNLESS_BUILT: dict[str, str] = {}
"""Overlays that give way to this extension, where it was built."""

ONLY_BESIDE: dict[str, str] = {}
"""Modules that are taken over only where this path exists, relative to their package's folder."""

PATCHES: dict[str, str] = {}
"""A "module:function" of ours, called with the peer's module once that has run, if it exists."""

UNLISTED: list[str] = []
"""Optional packages of other libraries. `importlib.util.find_spec` finds only the peer's."""

CONFLICTS: list[str] = []
"""Like the aliases, these make `install()` raise if they are imported already."""


def _read(file: Path) -> None:
    spec: Any = importlib.util.spec_from_file_location("_imports", file)
    tables: dict[str, Any] = {}
    exec(spec.loader.get_code(spec.name), tables)

    def absolute(name: str) -> str:
        return importlib.util.resolve_name(name, f"voxelops.compat.{file.parent.name}")

    for title, table in (
        ("ALIASES", ALIASES),
        ("FALLBACKS", FALLBACKS),
        ("EXTENSIONS", EXTENSIONS),
        ("PATCHES", PATCHES),
    ):
        table.update({path: absolute(ours) for path, ours in tables.get(title, {}).items()})
    for path, (ours, names) in tables.get("OVERLAYS", {}).items():
        OVERLAYS[path] = (absolute(ours), names)
    UNLESS_BUILT.update(tables.get("UNLESS_BUILT", {}))
    ONLY_BESIDE.update(tables.get("ONLY_BESIDE", {}))
    PACKAGES.extend(tables.get("PACKAGES", ()))
    UNLISTED.extend(tables.get("UNLISTED", ()))
    CONFLICTS.extend(tables.get("CONFLICTS", ()))


for _file in sorted(Path(__file__).parents[1].glob("*/_imports.py")):
    _read(_file)
