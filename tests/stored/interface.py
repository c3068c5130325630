"""What stored files may name: the public objects, and the operators' schemas."""

import importlib
import pkgutil
from pathlib import Path

import torch

import voxelops

# Helpers of the drop-ins that have no underscore, and that the peers do not have.
INCIDENTAL = {"distinct", "spread"}
# Callers get these from the library, and never construct them.
GIVEN = {"IndiceData", "ImplicitGemmIndiceData"}


def public_modules():
    root = Path(voxelops.__file__).parent
    paths = [path.relative_to(root).with_suffix("") for path in (root / "compat").rglob("*.py")]
    parts = [[part for part in path.parts if part != "__init__"] for path in paths]
    names = [".".join(["voxelops", *p]) for p in parts if not any(s[0] == "_" for s in p)]
    return [
        "voxelops",
        *(f"voxelops.{n}" for n in ("nn", "io", "models", "tiling")),
        *sorted(names),
    ]


def members(module_name):
    """What a module lists in `__all__`, or else the functions, classes and constants it defines."""
    module = importlib.import_module(module_name)
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    return {
        name: value
        for name, value in vars(module).items()
        if name[0] != "_" and name not in INCIDENTAL
        if name.isupper() or getattr(value, "__module__", None) == module_name
    }


def public_objects():
    """By the path that `resolve` takes."""
    return {f"{m}:{name}": value for m in public_modules() for name, value in members(m).items()}


def resolve(path):
    return pkgutil.resolve_name(path)


def schemas(namespace="voxelops"):
    registered = torch._C._jit_get_all_schemas()
    return sorted(str(schema) for schema in registered if schema.name.split("::")[0] == namespace)


def scripted():
    """The schemas of the drop-ins' functions, which saved TorchScript names."""
    public_objects()  # importing them registers these
    return schemas("voxelops_compat")
