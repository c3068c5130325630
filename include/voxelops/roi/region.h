// A rotated box as a probe of the point search, and the cells inside it.
#pragma once

#include <voxelops/boxes/overlap.h>
#include <voxelops/points/probes.h>

namespace vx {

template <class T>
struct Region {
  static constexpr bool by_row = true;
  Enclosure<T> box;

  VX_FN T score(const Point<T>& p) const { return box.holds(p.x, p.y, p.z) ? T(0) : kInfinity<T>; }

  VX_FN T score(const Extent<T>& e) const {
    const bool apart = box.bounds.apart({e.low.x, e.low.y, e.high.x, e.high.y});
    const bool level = e.gap({box.x, box.y, box.z}).z <= box.height;
    return !apart & level & (box.w > 0) ? T(0) : kInfinity<T>;
  }
};

// Rows of 7 columns. Each side but the top and the bottom moves out by `margin`.
template <class T>
struct Regions : Clouds<T> {
  T margin;

  VX_FN Region<T> at(int64_t row) const {
    Box<T, 7> box = Box<T, 7>::load(this->values + row * 7);
    box.v[3] += 2 * margin, box.v[4] += 2 * margin;
    return {Enclosure<T>::of(box)};
  }

  // Among `cells` along the box's own x, y and z, the last fastest.
  VX_FN int64_t cell_of(int64_t row, const Point<T>& point, const Ints& cells) const {
    const T* box = this->values + row * 7;
    Quarters<T> angle(box[6]);
    const Point<T> d = point - Point<T>{box[0], box[1], box[2]};
    const T u = d.x * angle.cos() + d.y * angle.sin(), v = d.y * angle.cos() - d.x * angle.sin();
    // The quarter turns are 0 or 1 plus an even number, of which only the half turn matters.
    const double whole = (box[6] - angle.rest) * 0.15915494309189535 + 0.125;
    const T sign = whole - std::floor(whole) < 0.5 ? 1 : -1;
    const T local[3] = {sign * angle.first(u, v), sign * angle.first(v, -u), d.z};
    int64_t cell = 0;
    VX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const T side = box[3 + axis], at = (local[axis] + side / 2) / (side / T(cells[axis]));
      const int64_t inside = at >= 1 ? int64_t(lesser(at, T(kMaxRows))) : 0;
      cell = cell * cells[axis] + lesser(inside, cells[axis] - 1);
    }
    return cell;
  }
};

}  // namespace vx
