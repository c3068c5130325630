"""Patches for BEVFusion's own modules, where they would raise."""

import importlib.util
import sys
from types import ModuleType
from typing import Any

from voxelops.compat._unsupported import unsupported


def unused_attention(_ops: ModuleType) -> None:
    """Its radar encoder imports a class of flash_attn 1, and never uses it.

    Only BEVFusion gets that name, since other programs take it as a sign that the class works.
    """
    name = "flash_attn.flash_attention"
    if name not in sys.modules and not importlib.util.find_spec(name):
        module: Any = sys.modules.setdefault(name, ModuleType(name))
        module.FlashMHA = unsupported("flash_attn 1's FlashMHA")
