"""A layer that passes anything through."""

from typing import Any

import torch


class Identity(torch.nn.Identity):
    """Returns its input."""

    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size
