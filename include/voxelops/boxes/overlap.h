// IoU, its gradient and containment for one box or pair, shared by every target.
#pragma once

#include <voxelops/boxes/rectangles.h>
#include <voxelops/core/context.h>

namespace vx {

// A row of C values: axis-aligned (4), rotated (5), or rotated with a height (7).
template <class T, int C>
struct Box {
  static constexpr int kW = C == 7 ? 3 : 2;
  T v[C];

  static VX_FN Box load(const T* values, int64_t stride = 1) {
    Box box;
    VX_UNROLL
    for (int c = 0; c < C; ++c) box.v[c] = values[c * stride];
    return box;
  }

  VX_FN void store(T* values, int64_t stride = 1) const {
    VX_UNROLL
    for (int c = 0; c < C; ++c) values[c * stride] = v[c];
  }

  VX_FN T w() const { return C == 4 ? v[2] - v[0] : v[kW]; }
  VX_FN T h() const { return C == 4 ? v[3] - v[1] : v[kW + 1]; }
  VX_FN T z() const { return C == 7 ? v[2] : T(0); }
  VX_FN T height() const { return C == 7 ? v[C - 2] : T(1); }
  VX_FN Rectangle<T> rectangle() const { return {v[0], v[1], w(), h(), v[C - 1]}; }
  VX_FN T least_side() const { return lesser(lesser(w(), h()), height()); }
  VX_FN bool solid() const { return least_side() > 0; }

  // Zero, or NaN for a box that is not finite.
  VX_FN T poison() const {
    T sum = C == 4 ? w() * 0 + h() * 0 : T(0);
    VX_UNROLL
    for (int c = 0; c < C; ++c) sum += v[c] * 0;
    return sum;
  }
};

// An axis-aligned rectangle round a box. Boxes whose bounds are apart have an overlap of exactly 0.
template <class T>
struct Bounds {
  T x1, y1, x2, y2;

  static VX_FN Bounds everywhere() {
    return {-Limits<T>::infinity, -Limits<T>::infinity, Limits<T>::infinity, Limits<T>::infinity};
  }
  static VX_FN Bounds nowhere() {
    return {Limits<T>::infinity, Limits<T>::infinity, -Limits<T>::infinity, -Limits<T>::infinity};
  }

  // NaN bounds are apart from nothing.
  VX_FN bool apart(const Bounds& b) const {
    return (x2 < b.x1) | (b.x2 < x1) | (y2 < b.y1) | (b.y2 < y1);
  }

  VX_FN void include(const Bounds& b) {
    *this = {lesser(x1, b.x1), lesser(y1, b.y1), greater(x2, b.x2), greater(y2, b.y2)};
  }
};

template <class T, int C>
VX_FN Bounds<T> bounds_of(const Box<T, C>& box) {
  const T poison = box.poison(), x = box.v[0] + poison, y = box.v[1] + poison;
  if constexpr (C == 4) {
    return {x, y, box.v[2] + poison, box.v[3] + poison};
  } else {
    Quarters<T> angle(box.v[C - 1]);
    const T w = angle.first(box.w(), box.h()) / 2, h = angle.first(box.h(), box.w()) / 2;
    // The margin is far above the rounding of `Placement::meets`.
    const T c = angle.cos() + T(0x1p-12), s = std::fabs(angle.sin()) + T(0x1p-12);
    const T dx = c * w + s * h, dy = s * w + c * h;
    return {x - dx, y - dy, x + dx, y + dy};
  }
}

// Many bounds, a row for each of the four values. Rows are `stride` apart.
template <class T>
struct BoundsTable {
  // The CPU compares this many at once, and may read as many past the end.
  static constexpr int kRun = 32;
  T* values;
  int64_t stride;

  BoundsTable(Context& ctx, int64_t n) : values(ctx.scratch<T>(4 * (n + kRun))), stride(n + kRun) {}

  VX_FN Bounds<T> operator[](int64_t i) const {
    return {values[i], values[stride + i], values[2 * stride + i], values[3 * stride + i]};
  }
  VX_FN void set(int64_t i, const Bounds<T>& b) const {
    Box<T, 4>{{b.x1, b.y1, b.x2, b.y2}}.store(values + i, stride);
  }
};

// The pairs of two batches of boxes, [B, N, C] and [B, M, C]. Results are [B, N] if `aligned`, and
// otherwise [B, N, M], or [B, M, N] if `transposed`. Rows count through all batches.
template <class T, int C>
struct Pairing {
  const T *a, *b;
  int64_t batches, n, m;
  bool aligned, transposed;

  VX_FN int64_t rows() const { return batches * n; }
  VX_FN Box<T, C> first(int64_t row) const { return Box<T, C>::load(a + row * C); }
  VX_FN Box<T, C> second(int64_t row) const { return Box<T, C>::load(b + row * C); }
  // Where the result of a row and its j-th partner lies, and the step to the next partner's.
  VX_FN int64_t index(int64_t row, int64_t j) const {
    return transposed ? (row / n * m + j) * n + row % n : row * m + j;
  }
  VX_FN int64_t stride() const { return transposed ? n : 1; }
};

// What the common volume is divided by, as weights. The order is that of
// `voxelops/_ops/boxes.py`.
template <class T>
struct Divisor {
  enum Mode { kUnion, kFirst, kSecond, kNone };
  T first, second, common;

  VX_FN explicit Divisor(int64_t mode)
      : first(mode == kUnion || mode == kFirst),
        second(mode == kUnion || mode == kSecond),
        common(mode == kUnion) {}
  VX_FN bool none() const { return first + second == 0; }
};

// The power of two at or below a positive size. Scaling by it is exact, and keeps the volumes of
// very large and very small boxes in range.
template <class T>
VX_FN T unit_for(T size) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Bits exponent = bit_cast<Bits>(size) & bit_cast<Bits>(T(Limits<T>::infinity));
  return greater(bit_cast<T>(exponent), T(Limits<T>::tiny));
}

// How two boxes overlap. The value has the same bits with the boxes exchanged.
template <class T, int C>
class Overlap {
 public:
  VX_FN Overlap(const Box<T, C>& first, const Box<T, C>& second, const Divisor<T>& by)
      : a(first), b(second), divisor(by) {
    unit = unit_for(greater(greater(a.w(), a.h()), greater(b.w(), b.h())));
    unit_z = C == 7 ? unit_for(greater(a.height(), b.height())) : T(1);
    scale = 1 / unit;
    scale_z = 1 / unit_z;
    const T area_a = (a.w() * scale) * (a.h() * scale), area_b = (b.w() * scale) * (b.h() * scale);
    const T tall_a = a.height() * scale_z, tall_b = b.height() * scale_z;
    area = lesser(common_area(area_a, area_b), lesser(area_a, area_b));
    height = lesser((tall_a + tall_b) / 2 - std::fabs(rise()), lesser(tall_a, tall_b));
    const T common = area * height;
    const T least = lesser(lesser(a.least_side(), b.least_side()), lesser(area, height));
    volume = least > 0 ? common : T(0);
    total = divisor.first * (area_a * tall_a) + divisor.second * (area_b * tall_b) -
            divisor.common * volume;
    total = greater(total, T(Limits<T>::tiny));
    ratio = lesser(volume / total, T(1));
  }

  VX_FN T value() const {
    const T result = divisor.none() ? volume * unit * unit * unit_z : ratio;
    return (volume > 0 ? result : T(0)) + (a.poison() + b.poison());
  }

  // `weight` times the value's derivative by the first box. A ratio of 1 is a maximum, where the
  // one-sided derivatives differ and zero lies between them.
  VX_FN Box<T, C> gradient(T weight) const {
    const T w = a.w() * scale, h = a.h() * scale, tall = a.height() * scale_z;
    Box<T, C> common{}, own{};
    if constexpr (C == 4) {
      const T dx = shared_length(0), dy = shared_length(1);
      common = {{-dy * share_below(b.v[0], a.v[0]), -dx * share_below(b.v[1], a.v[1]),
                 dy * share_below(a.v[2], b.v[2]), dx * share_below(a.v[3], b.v[3])}};
      own = {{-h, -w, h, w}};
    } else {
      const Rectangle<T> d = Placement<T>(a.rectangle(), b.rectangle(), scale).area_slope();
      if constexpr (C == 5) {
        common = {{d.x, d.y, d.w, d.h, d.angle}};
        own = {{0, 0, h, w, 0}};
      } else {
        const T room = (b.height() * scale_z - tall) / 2;
        const T top = share_below(-rise(), room), bottom = share_below(rise(), room);
        common = {{d.x * height, d.y * height, area * (top - bottom), d.w * height, d.h * height,
                   area * (top + bottom) / 2, d.angle * height}};
        own = {{0, 0, 0, h * tall, w * tall, w * h, 0}};
      }
    }
    const T factor = divisor.none() ? unit * unit * unit_z : 1 / total;
    const T gain = 1 + divisor.common * ratio, loss = divisor.first * ratio;
    const T peak = ratio * greater(divisor.first, divisor.second);
    const bool moves = (volume + b.poison() > 0) & (peak < 1);
    const T poison = a.poison();
    Box<T, C> result;
    VX_UNROLL
    for (int c = 0; c < C; ++c) {
      const T per = C > 4 && c == C - 1 ? T(1) : C == 7 && c % 3 == 2 ? scale_z : scale;
      const T slope = (gain * common.v[c] - loss * own.v[c]) * factor * per * weight;
      result.v[c] = (moves ? slope : T(0)) + poison;
    }
    return result;
  }

 private:
  VX_FN T rise() const { return (b.z() - a.z()) * scale_z; }

  VX_FN T shared_length(int axis) const {
    const T length = lesser(a.v[axis + 2], b.v[axis + 2]) - greater(a.v[axis], b.v[axis]);
    return greater(length, T(0)) * scale;
  }

  VX_FN T common_area(T area_a, T area_b) const {
    if constexpr (C == 4) {
      return shared_length(0) * shared_length(1);
    } else {
      // The smaller box gives the frame, and the last value that differs breaks a tie.
      T lead = 0;
      VX_UNROLL
      for (int c = 0; c < C; ++c) lead = a.v[c] != b.v[c] ? a.v[c] - b.v[c] : lead;
      lead = area_a != area_b ? area_a - area_b : lead;
      Box<T, C> small, large;
      VX_UNROLL
      for (int c = 0; c < C; ++c) {
        small.v[c] = lead > 0 ? b.v[c] : a.v[c];
        large.v[c] = lead > 0 ? a.v[c] : b.v[c];
      }
      Placement<T> placed(small.rectangle(), large.rectangle(), scale);
      const T integral = placed.area();
      return placed.meets() ? integral : T(0);
    }
  }

  Box<T, C> a, b;
  Divisor<T> divisor;
  T unit, unit_z, scale, scale_z;
  T area, height, volume, total, ratio;  // in those units
};

// A box made ready for many points. Its top and bottom faces count as inside, and its sides do not.
template <class T>
struct Enclosure {
  T x, y, z, c, s, w, h, height;
  Bounds<T> bounds;

  template <int C>
  static VX_FN Enclosure of(const Box<T, C>& box) {
    Quarters<T> angle(box.v[C - 1]);
    const bool usable = box.solid() & (box.poison() == 0);
    return {box.v[0],
            box.v[1],
            box.z(),
            angle.cos(),
            angle.sin(),
            usable ? angle.first(box.w(), box.h()) / 2 : T(0),
            angle.first(box.h(), box.w()) / 2,
            box.height() / 2,
            bounds_of(box)};
  }

  VX_FN bool holds(T px, T py, T pz) const {
    const T dx = px - x, dy = py - y;
    return (std::fabs(dx * c + dy * s) < w) & (std::fabs(dy * c - dx * s) < h) &
           (std::fabs(pz - z) <= height);
  }
};

}  // namespace vx
