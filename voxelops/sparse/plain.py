"""Whether a module does only what its class says, so that a fused op may take its place."""

from typing import Any

from torch.nn import Module

from voxelops.sparse.modules import OnFeatures


def original_class(module: Module) -> type[Module]:
    """The class that the module had before any `freeze`."""
    cls: type[Module] = vars(type(module)).get("_frozen_bases", [type(module)])[-1]
    return cls


def is_plain(module: Module) -> bool:
    """Whether calling the module does no more than its class's `forward`."""
    own = module.__dict__
    if module._forward_hooks or module._forward_pre_hooks or "forward" in own or "convolve" in own:
        return False
    return type(module).__call__ is Module.__call__


def is_ours(module: Module, *methods: str) -> bool:
    """Whether no subclass or patch has replaced these methods."""
    cls = original_class(module)
    return all(home(getattr(cls, name)).startswith("voxelops.") for name in methods)


def home(function: Any) -> str:
    """The module of its code. `functools.wraps` gives a wrapper another's `__module__`."""
    return str(getattr(function, "__globals__", {}).get("__name__"))


def torch_class(module: Module) -> type[Module] | None:
    """The layer of torch's that this one runs on features, if it does nothing else."""
    for cls in original_class(module).__mro__ if is_plain(module) else ():
        if "forward" in vars(cls) and cls is not OnFeatures:
            homes = cls.__module__, home(vars(cls)["forward"])
            return cls if all(name.startswith("torch.nn.modules.") for name in homes) else None
    return None
