"""The SECOND backbone, built from any library with spconv's class names."""

from typing import Any

import torch

SHAPE = (41, 1600, 1408)


def second_backbone(layers: Any, keys: bool = False) -> Any:
    """With `keys`, submanifold layers name the map that they share, as spconv needs."""
    stack = []

    def add(conv: Any) -> None:
        stack.extend([conv, torch.nn.BatchNorm1d(conv.out_channels), torch.nn.ReLU()])

    def submanifold(stage: int, cin: int, cout: int) -> None:
        named = {"indice_key": f"stage{stage}"} if keys else {}
        add(layers.SubMConv3d(cin, cout, 3, bias=False, **named))

    submanifold(1, 4, 16)
    submanifold(1, 16, 16)
    for stage, cin, cout, padding in [(2, 16, 32, 1), (3, 32, 64, 1), (4, 64, 64, (0, 1, 1))]:
        add(layers.SparseConv3d(cin, cout, 3, 2, padding, bias=False))
        submanifold(stage, cout, cout)
        submanifold(stage, cout, cout)
    add(layers.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False))
    return layers.SparseSequential(*stack)


def channels_last(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Our state dict in spconv's weight layout."""
    return {name: t.movedim(1, -1) if t.ndim == 5 else t for name, t in state.items()}
