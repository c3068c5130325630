// The cell rule that trained detectors depend on: floor((p - low) / size), with a true division.
#pragma once

#include <voxelops/core/keys.h>

namespace vx {

constexpr int kMostAxes = 4;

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

// The rule of `point_cells`, all in float64, for grids on which the points' own type is too rough.
template <int D>
struct Grid64 {
  double low[D], size[D], origin[D], cells[D];

  Grid64(const Floats& lows, const Floats& sizes, const Floats& origins, const Ints& shape) {
    for (int axis = 0; axis < D; ++axis) {
      low[axis] = lows[axis];
      size[axis] = sizes[axis];
      origin[axis] = origins[axis];
      cells[axis] = double(shape[D - 1 - axis]);
    }
  }

  template <class T>
  VX_FN bool locate(const T* point, int32_t* cell) const {
    bool inside = true;
    VX_UNROLL
    for (int axis = 0; axis < D; ++axis) {
      const double position = floor((double(point[axis]) - low[axis]) / size[axis]) - origin[axis];
      const bool fits = (position >= 0) & (position < cells[axis]);
      cell[D - 1 - axis] = int32_t(fits ? position : 0);
      inside &= fits;
    }
    return inside;
  }
};

// A point's key within its cloud, or the absent key outside the grid.
template <class T, class K, int D>
struct Quantizer {
  Grid<T, D> grid;
  Grid64<D> grid64;
  bool in_float64;
  KeyLayout<K, D> layout;

  template <class G>
  VX_FN K key(const G& rule, const T* point, K cloud) const {
    int32_t cell[D];
    const bool inside = rule.locate(point, cell);
    K packed = layout.field(0, cloud);
    VX_UNROLL
    for (int axis = 0; axis < D; ++axis) packed |= layout.field(axis + 1, cell[axis]);
    return inside ? packed : layout.absent;
  }

  VX_FN K operator()(const T* point, K cloud) const {
    return in_float64 ? key(grid64, point, cloud) : key(grid, point, cloud);
  }
};

// Whether the first `axes` coordinates are all finite.
template <class T, class Axes>
VX_FN bool is_finite(const T* point, Axes axes) {
  bool finite = true;
  for (int axis = 0; axis < axes; ++axis) finite &= point[axis] - point[axis] == 0;
  return finite;
}

}  // namespace vx
