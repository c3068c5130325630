"""The model that `examples.segment` trains and `examples.label` uses, and its file."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import torch
from torch import Tensor

import voxelops
from voxelops import SparseTensor
from voxelops.models import MinkUNet
from voxelops.tiling import Reach, reach


class Segmenter(torch.nn.Module):
    """A small U-Net, with all that turns points into its input and its output into labels.

    `classes` are the labels as files have them. `mean` and `spread` are those of the features.
    """

    def __init__(
        self,
        voxel_size: float,
        classes: Sequence[int],
        names: Sequence[str],
        mean: Sequence[float] = (),
        spread: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.voxel_size, self.classes, self.names = voxel_size, list(classes), list(names)
        self.mean, self.spread = list(mean), list(spread)
        self.network: torch.nn.Module = MinkUNet(
            4 + len(mean), len(classes), (16, 32, 48), blocks=1
        )

    def standardized(self, features: Tensor) -> Tensor:
        """The features that the model knows. NaN marks a missing value, and becomes the mean."""
        mean, spread = features.new_tensor(self.mean), features.new_tensor(self.spread)
        return ((features[:, : len(self.mean)] - mean) / spread).nan_to_num(0, 0, 0).float()

    def voxels(self, xyz: Tensor, features: Tensor) -> tuple[SparseTensor, Tensor]:
        """The network's input, and each point's row in it.

        A voxel knows where its points lie within it, and not where it is. So the network learns
        shapes, and any part of a scene gives the input that the whole does.
        """
        cells = xyz.double() / self.voxel_size
        within = 4 * (cells - cells.floor()).float() - 2
        values = torch.cat([within, torch.ones_like(within[:, :1]), self.standardized(features)], 1)
        return SparseTensor.from_points(xyz, self.voxel_size, values)

    def forward(self, xyz: Tensor, features: Tensor) -> Tensor:
        """[N, classes] logits for the points."""
        x, point_voxel = self.voxels(xyz, features)
        return voxelops.gather(self.network(x).features, point_voxel)

    def save(self, path: Path) -> None:
        """With the network's reach, which takes seconds to work out. Leaves it in eval mode."""
        settings = [self.voxel_size, self.classes, self.names, self.mean, self.spread]
        point = torch.zeros(1, 3), torch.zeros(1, len(self.mean))
        halo = reach(self.network.eval(), self.voxels(*point)[0])[:2]
        torch.save({"settings": settings, "weights": self.state_dict(), "halo": halo}, path)


def load(path: Path) -> tuple[Segmenter, Reach]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        model = Segmenter(*saved["settings"])
        model.load_state_dict(saved["weights"])
        before, after = saved["halo"]
    except OSError:
        raise
    except Exception as error:  # torch raises all kinds for another file
        raise ValueError(f"{path} is not a model from examples.segment --save") from error
    return model.eval(), Reach(before, after, (1, 1, 1), (Fraction(1),) * 3, True)
