"""The public names and their signatures as text, and whether a new signature serves old callers."""

import ast
import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import torch

import voxelops

# Helpers of the drop-ins that have no underscore, and that the peers do not have.
INCIDENTAL = {"distinct", "spread"}
# Callers get these from the library, and never construct them.
GIVEN = {"IndiceData", "ImplicitGemmIndiceData"}
SPECIAL = {"__call__", "__add__", "__radd__", "__iadd__", "__len__"}


def public_modules():
    root = Path(voxelops.__file__).parent
    paths = [path.relative_to(root).with_suffix("") for path in (root / "compat").rglob("*.py")]
    parts = [[part for part in path.parts if part != "__init__"] for path in paths]
    names = [".".join(["voxelops", *p]) for p in parts if not any(s[0] == "_" for s in p)]
    return ["voxelops", "voxelops.nn", *sorted(names)]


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


def signature(function):
    """Without annotations, which bind no caller."""
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return re.sub(r"<(\w+\.\w+): \d+>", r"\1", text)  # an enum's member, as Python reads it


def _methods(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("voxelops")]
    names = {name for base in ours for name in vars(base) if name[0] != "_" or name in SPECIAL}
    return sorted(name for name in names if inspect.isroutine(getattr(cls, name)))


def describe():
    """Each public name's signature or None, each class's public bases, and each schema."""
    objects, names, bases = public_objects(), {}, {}
    classes = {f"torch.nn:{name}": value for name, value in vars(torch.nn).items()}
    classes = {c: path for path, c in reversed((objects | classes).items()) if inspect.isclass(c)}
    for path, value in objects.items():
        called = callable(value) and path.partition(":")[2] not in GIVEN
        names[path] = signature(value) if called and not isinstance(value, enum.EnumMeta) else None
        if isinstance(value, enum.EnumMeta):
            names |= {f"{path}.{member.name}": None for member in value}
        elif inspect.isclass(value) and classes[value] == path:
            names |= {f"{path}.{name}": signature(getattr(value, name)) for name in _methods(value)}
            bases[path] = [classes[base] for base in value.__mro__[1:] if base in classes]
    return {"names": names, "bases": bases, "schemas": schemas()}


def schemas():
    registered = torch._C._jit_get_all_schemas()
    return sorted(str(schema) for schema in registered if schema.name.startswith("voxelops::"))


def _parse(text):
    """The positional names, those that take a keyword, each one's default, and the variadics."""
    arguments = ast.parse(f"def f{text}: pass").body[0].args
    positional = [a.arg for a in arguments.posonlyargs + arguments.args]
    keywords = {a.arg for a in arguments.args + arguments.kwonlyargs}
    values = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    names = positional + [a.arg for a in arguments.kwonlyargs]
    defaults = zip(names, values + arguments.kw_defaults, strict=True)
    defaults = {name: value and ast.unparse(value) for name, value in defaults}
    return positional, keywords, defaults, bool(arguments.vararg), bool(arguments.kwarg)


def breaks(old, new):
    """How calls that were written for the signature `old` would fail or change under `new`."""
    was_positional, was_keyword, was_default, had_args, had_kwargs = _parse(old)
    positional, keywords, defaults, has_args, has_kwargs = _parse(new)
    found = [f"{name} is no longer a keyword" for name in sorted(was_keyword - keywords)]
    now_called = {name: name for name in was_default}
    for at, name in enumerate(was_positional):
        if at >= len(positional) or (name in was_keyword and positional[at] != name):
            found.append(f"{name} is no longer at position {at}")
        else:
            now_called[name] = positional[at]
    for name, default in was_default.items():
        if default is not None and defaults.get(now_called[name]) != default:
            found.append(f"{name} no longer defaults to {default}")
    added = [name for name in defaults if name not in now_called.values()]
    found += [f"{name} is new and required" for name in added if defaults[name] is None]
    if had_args and (not has_args or len(positional) != len(was_positional)):
        found.append("further positional arguments go elsewhere")
    if had_kwargs and not has_kwargs:
        found.append("further keywords are refused")
    return found
