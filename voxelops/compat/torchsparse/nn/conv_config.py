"""torchsparse 2.1's settings for convolutions. Code that touches them is taken to be for 2.1.

Only a config's `kmap_mode` and `downsample_mode` change a result.
"""

import enum
from typing import Any

from voxelops.compat.torchsparse import _versions


class Dataflow(enum.Enum):
    """Accepted, and without effect."""

    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2


class _Config(dict[str, Any]):
    """Its entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def copy(self) -> "_Config":
        return _Config(self)


_default = _Config(
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    kmap_mode="hashmap_on_the_fly",
    downsample_mode="spconv",
    split_mask_num=1,
    split_mask_num_bwd=3,
)
_global: dict[str, Any] | None = None


def _choose() -> None:
    _versions.use(_versions.chosen() or "2.1")


def get_default_conv_config(conv_mode: Any = 0, training: bool = False) -> _Config:
    """The config in force until a global one is set. Editing it has an effect."""
    _choose()
    return _default


def get_global_conv_config() -> dict[str, Any] | None:
    """The config that was set, if any."""
    _choose()
    return _global


def set_global_conv_config(conv_config: dict[str, Any] | None) -> None:
    """For every layer without a `config` of its own."""
    global _global
    _choose()
    _global = conv_config


def clear_global_conv_config() -> None:
    """Back to the default config."""
    set_global_conv_config(None)


def set_conv_mode(conv_mode: Any) -> None:
    """Only tunes the peer's kernels."""
    _choose()


def set_kmap_mode(kmap_mode: str) -> None:
    """As in the peer, layers do not read this, but their config's `kmap_mode`."""
    _choose()


def set_downsample_mode(downsample_mode: str) -> None:
    """As in the peer, layers do not read this, but their config's `downsample_mode`."""
    _choose()


def _modes(config: dict[str, Any] | None) -> tuple[str, str]:
    merged = {**_default, **(config or _global or {})}
    return merged["kmap_mode"], merged["downsample_mode"]
