// The cell rule that trained detectors depend on: floor((p - low) / size), with a true division.
#pragma once

#include <voxelops/core/keys.h>

namespace vx {

// Axes are in the points' order: x, y, z.
template <class T, int D>
struct Grid {
  T low[D], size[D], cells[D];

  Grid(const Floats& lows, const Floats& sizes, const Ints& shape) {
    for (int axis = 0; axis < D; ++axis) {
      low[axis] = T(lows[axis]);
      size[axis] = T(sizes[axis]);
      cells[axis] = T(shape[D - 1 - axis]);
    }
  }

  // Writes the cell, slowest axis first, and says whether it is inside. NaN fails both tests.
  VX_FN bool locate(const T* point, int32_t* cell) const {
    bool inside = true;
    VX_UNROLL
    for (int axis = 0; axis < D; ++axis) {
      const T position = (point[axis] - low[axis]) / size[axis];
      const bool fits = (position >= 0) & (position < cells[axis]);
      cell[D - 1 - axis] = int32_t(fits ? position : 0);
      inside &= fits;
    }
    return inside;
  }

  // The cloud and the cell, or a row of -1.
  VX_FN void write_row(const T* point, int32_t cloud, int32_t* out) const {
    int32_t row[D + 1] = {cloud};
    const bool inside = locate(point, row + 1);
    for (int axis = 0; axis <= D; ++axis) out[axis] = inside ? row[axis] : -1;
  }
};

// A point's key within its cloud, or the absent key outside the grid.
template <class T, class K, int D>
struct Quantizer {
  Grid<T, D> grid;
  KeyLayout<K, D> layout;

  VX_FN K operator()(const T* point, K cloud) const {
    int32_t cell[D];
    const bool inside = grid.locate(point, cell);
    K key = layout.field(0, cloud);
    VX_UNROLL
    for (int axis = 0; axis < D; ++axis) key |= layout.field(axis + 1, cell[axis]);
    return inside ? key : layout.absent;
  }
};

}  // namespace vx
