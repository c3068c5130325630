"""A dynamic pillar encoder: a scan becomes a bird's-eye feature map, and gradients flow back.

No pillar is padded or cut short. The encoder is fitted for a few steps to give each pillar's height
range, which no single point knows, and the map is drawn.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import voxelops
from examples.files import add_columns, read_scan
from voxelops.scans import grid_for, simulate_scan, unit_of

GRID = voxelops.VoxelGrid(
    (0.32, 0.32, 6), (-51.2, -51.2, -3, 51.2, 51.2, 3)
)  # the simulated street's


class PillarEncoder(nn.Module):
    def __init__(self, grid: voxelops.VoxelGrid, channels: int = 32) -> None:
        super().__init__()
        self.grid = grid
        self.per_point = nn.Sequential(nn.Linear(4, channels), nn.ReLU())
        self.pool = voxelops.nn.DynamicScatter("max")

    def forward(self, clouds: Sequence[Tensor]) -> Tensor:
        """Clouds of [N, 3 or more] points to a map of [B, channels, H, W]."""
        xyz = torch.cat([cloud[:, :3] for cloud in clouds])
        coords = voxelops.voxel_coords(clouds, self.grid)
        pillars, pillar_of, _ = voxelops.unique_coords(coords)
        centres = voxelops.scatter(xyz, pillar_of, len(pillars), "mean")
        inputs = torch.cat([xyz - voxelops.gather(centres, pillar_of), xyz[:, 2:]], 1)
        # A point outside the grid may be NaN, which would reach the weights' gradient.
        inputs = torch.where(pillar_of[:, None] >= 0, inputs, 0)
        features, pillars = self.pool(self.per_point(inputs), coords)
        return from_above(features, pillars, len(clouds), self.grid)


def from_above(features: Tensor, pillars: Tensor, batch: int, grid: voxelops.VoxelGrid) -> Tensor:
    _, height, width = grid.shape
    cloud, _, y, x = pillars.long().unbind(1)
    cells = voxelops.scatter(features, (cloud * height + y) * width + x, batch * height * width)
    return cells.view(batch, height, width, -1).permute(0, 3, 1, 2)


def on_its_grid(points: Tensor) -> tuple[Tensor, voxelops.VoxelGrid]:
    """A scan's positions from its lowest corner, and up to about 320 pillars a side over them."""
    fine = grid_for(points, [0.1 * unit_of(points)] * 3)
    step, (z, y, x) = fine.voxel_size[0], fine.shape
    side = step * max(x / 320, y / 320, 1)
    local = (points[:, :3] - points.new_tensor(fine.point_range[:3])).float()
    limits = 0, 0, 0, x * step + side, y * step + side, (z + 1) * step
    return local, voxelops.VoxelGrid((side, side, limits[5]), limits)


def draw(
    path: Path, maps: dict[str, Tensor], occupied: Tensor, grid: voxelops.VoxelGrid = GRID
) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, bottom, floor, right, top, ceiling = grid.point_range
    for number, (title, values) in enumerate(maps.items(), 1):
        axes = figure.add_subplot(1, len(maps), number, title=title, xlabel="x, m", ylabel="y, m")
        pixels = torch.where(occupied, values, torch.nan).detach().cpu().numpy()
        image = axes.imshow(
            pixels,
            origin="lower",
            extent=(left, right, bottom, top),
            vmin=0,
            vmax=(ceiling - floor) / 2,
        )
    figure.colorbar(image, label="m")
    figure.savefig(path, dpi=120)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.pillars", description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="default: a simulated street")
    add_columns(parser)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("pillars.png"))
    args = parser.parse_args(argv)
    if args.steps < 1:
        parser.error(f"--steps must be at least 1, got {args.steps}")
    try:
        if args.scan:
            points, grid = on_its_grid(read_scan(args.scan, args.columns).to(args.device))
        else:
            points, grid = torch.from_numpy(simulate_scan(steps=1024)[0]).to(args.device), GRID
    except (OSError, ValueError) as error:
        parser.error(str(error))

    torch.manual_seed(0)
    z = points[:, 2:3]
    limits, pillars = voxelops.dynamic_scatter(
        torch.cat([z, -z], 1), voxelops.voxel_coords(points, grid)
    )
    if len(pillars) == 0:
        parser.error("the scan has no finite point")
    heights = limits.sum(1, keepdim=True)
    target, occupied = (from_above(v, pillars, 1, grid)[0, 0] for v in (heights, heights * 0 + 1))

    encoder, head = PillarEncoder(grid).to(args.device), nn.Conv2d(32, 1, 1).to(args.device)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.02)
    points.requires_grad_()
    for step in range(args.steps):
        optimizer.zero_grad()
        points.grad = None
        features = encoder([points])
        predicted = head(features)[0, 0]
        loss = ((predicted - target) * occupied).square().sum() / len(pillars)
        loss.backward()
        optimizer.step()
        if step % 10 == 0 or step == args.steps - 1:
            print(f"step {step}: height range off by {loss.sqrt().item():.3f} m (RMS)")

    assert points.grad is not None
    print(
        f"{len(points):,} points in {len(pillars):,} pillars give a map of {list(features.shape)}"
    )
    print(f"the gradient reaches {int(points.grad.any(1).sum()):,} points")
    draw(args.out, {"Height range": target, "From the feature map": predicted}, occupied > 0, grid)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
