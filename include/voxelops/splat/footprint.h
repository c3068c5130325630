// Where a point in [-1, 1]^3 falls in a volume, and how its weight is shared. Axes are x, y, z.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

// A cell that is outside every grid, as is the one above it.
constexpr int32_t kFar = -2;

// One axis of one cloud's grid.
template <class T>
struct SplatAxis {
  int32_t cells, spreads;
  T scale, shift, beyond, half;

  VX_FN SplatAxis(int32_t cells, bool nearest, bool align_corners)
      : cells(cells),
        spreads(!nearest),
        scale(T(cells - align_corners)),
        shift(T(align_corners ? 0 : 0.5)),
        beyond(lesser(2 * T(cells), T(INT32_MAX - 127))),
        // Adding just under a half and truncating rounds halves away from zero, and nothing less.
        half(nearest ? T(0.5) - std::numeric_limits<T>::epsilon() / 4 : 0) {}

  // Gives the lower cell and the upper one's share, or the nearest cell and no share. A point that
  // is NaN or out of reach gets kFar. There is no branch, so loops over this vectorise.
  VX_FN int32_t locate(T coordinate, T& share) const {
    const T position = (coordinate + 1) * T(0.5) * scale - shift;
    const T safe = lesser(greater(T(kFar), position), beyond);
    const int32_t whole = int32_t(safe + std::copysign(half, safe));
    const int32_t cell = whole - (T(whole) > safe ? spreads : 0);
    share = (safe - T(cell)) * T(spreads);
    return cell < cells ? cell : kFar;
  }
};

// The cells around one point. Bit `axis` of a corner's number picks the upper cell on that axis.
template <class T>
struct Footprint {
  int32_t cell[3], cells[3];
  T share[3];

  VX_FN T factor(int corner, int axis) const {
    return corner >> axis & 1 ? share[axis] : 1 - share[axis];
  }
  VX_FN T weight(int corner) const {
    return factor(corner, 0) * (factor(corner, 1) * factor(corner, 2));
  }
};

template <class T>
struct Splat {
  In<T> points;
  const uint8_t* mask;        // [B, P], or null
  const int32_t* grid_sizes;  // [B, 3] as z, y, x, or null
  int64_t depth, height, width;
  bool nearest, align_corners;

  VX_FN int corners() const { return nearest ? 1 : 8; }
  VX_FN int64_t voxels() const { return depth * height * width; }

  VX_FN SplatAxis<T> axis(int64_t cloud, int axis) const {
    int32_t cells = int32_t(axis == 0 ? width : axis == 1 ? height : depth);
    if (grid_sizes) cells = lesser(cells, greater(grid_sizes[3 * cloud + 2 - axis], 0));
    return {cells, nearest, align_corners};
  }

  // `point` counts through the whole batch.
  VX_FN Footprint<T> footprint(int64_t cloud, int64_t point) const {
    Footprint<T> result;
    VX_UNROLL
    for (int a = 0; a < 3; ++a) {
      const SplatAxis<T> along = axis(cloud, a);
      result.cells[a] = along.cells;
      result.cell[a] = along.locate(points[3 * point + a], result.share[a]);
    }
    if (mask && !mask[point]) result.cell[0] = kFar;
    return result;
  }

  // A corner's place in one channel of its cloud's volume, or -1.
  VX_FN int64_t voxel(const Footprint<T>& at, int corner) const {
    const int64_t x = at.cell[0] + (corner & 1), y = at.cell[1] + (corner >> 1 & 1);
    const int64_t z = at.cell[2] + (corner >> 2);
    const bool inside = within(x, at.cells[0]) && within(y, at.cells[1]) && within(z, at.cells[2]);
    return inside ? (z * height + y) * width + x : -1;
  }
};

}  // namespace vx
