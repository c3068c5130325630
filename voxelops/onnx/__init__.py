"""Export a model as one ONNX file, and find the library with which ONNX Runtime runs it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

__all__ = ["export", "library_path"]


def library_path() -> str:
    """The custom operators, for `SessionOptions.register_custom_ops_library`.

    It works where torch is not installed, too.
    """
    for path in Path(__file__).resolve().parent.glob("libvoxelops_onnx.*"):
        return str(path)
    raise FileNotFoundError(
        "this build of voxelops has no library for ONNX Runtime; install it again, or run "
        "`python -m build_tools` in its source folder"
    )


def export(
    model: torch.nn.Module,
    args: tuple[torch.Tensor, ...],
    path: str | os.PathLike[str],
    *,
    dynamic_axes: Sequence[Sequence[int]] | None = None,
) -> None:
    """Write a model, as it runs in evaluation mode, to one file.

    Inputs are named as `forward`'s parameters, and outputs by their keys or fields. A model that
    cannot be exported raises `NotImplementedError`, and leaves `path` as it was.

    Args:
        model: Native, frozen, quantized or on the drop-ins.
        args: An example of each tensor that `forward` takes.
        path: Of the file.
        dynamic_axes: For each tensor, the axes that may have any length in later runs; by default
            its first.

    ```py
    voxelops.onnx.export(model, (points,), "model.onnx")
    ```
    """
    from voxelops.onnx._export import write

    write(model, args, Path(path), dynamic_axes)
