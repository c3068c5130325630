// The common area of two rotated rectangles, and its derivative.
//
// Only +, -, *, / and selects appear, so every target gives the same bits and loops vectorise.
// There is no vertex list, sort or tolerance: each formula is continuous in its inputs, so edges
// that nearly coincide are not a special case.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

template <class T>
struct Limits {
  static constexpr T tiny = std::numeric_limits<T>::min();
  static constexpr T infinity = std::numeric_limits<T>::infinity();
};

template <class T>
VX_FN T clamped(T value, T limit) {
  return lesser(greater(value, -limit), limit);
}

// How much of an edge at `position` counts as below `limit`. Coincident edges count half each.
template <class T>
VX_FN T share_below(T position, T limit) {
  return (position < limit ? T(0.5) : T(0)) + (position <= limit ? T(0.5) : T(0));
}

// An angle as whole quarter turns, which only swap a rectangle's sides, and a rest within 45°.
template <class T>
struct Quarters {
  double rest;
  T odd;  // a number rather than a bool, so that vector masks keep T's width

  VX_FN explicit Quarters(double angle) {
    const double turns = nearest(angle * 0.6366197723675814);
    // π/2 in two parts, the first short enough that its product is exact. Only angles too large
    // to mean anything reach the clamp.
    rest = clamped((angle - turns * 0x1.921fb544p0) - turns * 0x1.0b4611a626331p-34, 0.79);
    odd = T(turns - 2 * nearest(turns * 0.5));
  }

  // The first of two sides, after the turns.
  VX_FN T first(T a, T b) const { return odd != 0 ? b : a; }

  VX_FN T cos() const { return series<1>(); }
  VX_FN T sin() const { return T(rest) * series<2>(); }

 private:
  static VX_FN double nearest(double value) { return (value + 0x1.8p52) - 0x1.8p52; }

  // The Taylor series 1 - x² / (K (K + 1)) (1 - ...), cut where its terms fall below T's precision.
  template <int K>
  VX_FN T series() const {
    if constexpr (K > (sizeof(T) == 4 ? 9 : 17)) {
      return 1;
    } else {
      return 1 - T(rest) * T(rest) * T(1.0 / (K * (K + 1))) * series<K + 2>();
    }
  }
};

template <class T>
struct Rectangle {
  T x, y, w, h, angle;
};

// Rectangle B as rectangle A sees it, with lengths multiplied by `scale`. A is |x| <= W, |y| <= H.
// B has its centre at (x, y), half sides w and h, and its first axis along (c, s), with c > 0.7.
template <class T>
struct Placement {
  Quarters<T> frame;
  T W, H, x, y, w, h, c, s;

  VX_FN Placement(const Rectangle<T>& a, const Rectangle<T>& b, T scale) : frame(a.angle) {
    // Differences come first: they stay accurate far from the origin and between similar angles.
    Quarters<T> turned(b.angle), relative(turned.rest - frame.rest);
    const T dx = (b.x - a.x) * scale, dy = (b.y - a.y) * scale, half = scale / 2;
    const T along = turned.first(b.w, b.h), across = turned.first(b.h, b.w);
    W = frame.first(a.w, a.h) * half;
    H = frame.first(a.h, a.w) * half;
    x = dx * frame.cos() + dy * frame.sin();
    y = dy * frame.cos() - dx * frame.sin();
    w = relative.first(along, across) * half;
    h = relative.first(across, along) * half;
    c = relative.cos();
    // So that 1 / s cannot overflow.
    s = std::fabs(relative.sin()) > T(0x1p-100) ? relative.sin() : T(0);
  }

  // Whether none of the four axes separates the two.
  VX_FN bool meets() const {
    const T t = std::fabs(s);
    return (std::fabs(x) < W + (c * w + t * h)) & (std::fabs(y) < H + (t * w + c * h)) &
           (std::fabs(c * x + s * y) < w + (c * W + t * H)) &
           (std::fabs(c * y - s * x) < h + (t * W + c * H));
  }

  // The integral of clamp(x, -W, W) dy round B, where |y| <= H. Its error is relative to A's area.
  VX_FN T area() const {
    const T px = w * c - h * s, py = w * s + h * c, qx = w * c + h * s, qy = w * s - h * c;
    const T steep = -s / c, shallow = c / (s == 0 ? T(1) : s);
    return (sweep(x + qx, y + qy, x + px, y + py, steep) +
            sweep(x - qx, y - qy, x - px, y - py, steep)) +
           (sweep(x + px, y + py, x - qx, y - qy, shallow) +
            sweep(x - px, y - py, x + qx, y + qy, shallow));
  }

  // The area's derivative by A's five values: each of A's edges adds its length inside B times its
  // outward speed at the middle of that piece.
  VX_FN Rectangle<T> area_slope() const {
    const Piece right = piece(W, H, x, y, w, h), top = piece(H, W, y, -x, h, w);
    const Piece left = piece(W, H, -x, -y, w, h), bottom = piece(H, W, -y, x, h, w);
    const T dx = right.length - left.length, dy = top.length - bottom.length;
    const T dw = (right.length + left.length) / 2, dh = (top.length + bottom.length) / 2;
    return {dx * frame.cos() - dy * frame.sin(), dx * frame.sin() + dy * frame.cos(),
            frame.first(dw, dh), frame.first(dh, dw),
            -((right.moment + left.moment) + (top.moment + bottom.moment))};
  }

 private:
  // One edge's part of `area`; `slope` is dx / dy.
  VX_FN T sweep(T x0, T y0, T x1, T y1, T slope) const {
    const T from = clamped(y0, H), to = clamped(y1, H);
    const T u = x0 + (from - y0) * slope, v = x1 + (to - y1) * slope;
    const T low = lesser(u, v), high = greater(u, v);
    const T left = clamped(low, W), right = clamped(high, W);
    const T inside = (right - left) / (high - low + Limits<T>::tiny);
    return (to - from) * ((left + right) + inside * ((high - right) - (left - low))) / 2;
  }

  struct Piece {
    T length, moment;
  };

  // The part inside B of the edge (at, t), |t| <= reach, in a frame turned by whole quarters, where
  // B's centre is (bx, by) and its half sides are bw and bh.
  VX_FN Piece piece(T at, T reach, T bx, T by, T bw, T bh) const {
    const T u = c * (at - bx) - s * by, v = s * (at - bx) + c * by;
    const T per_s = 1 / (s == 0 ? T(1) : s), per_c = 1 / c;
    const T t0 = (-bw - u) * per_s, t1 = (bw - u) * per_s;
    const T enter = s == 0 ? -reach : lesser(t0, t1), leave = s == 0 ? reach : greater(t0, t1);
    const T from = clamped(greater(enter, (v - bh) * per_c), reach);
    const T to = clamped(lesser(leave, (v + bh) * per_c), reach);
    const T length = greater(to - from, T(0)) * (s == 0 ? share_below(std::fabs(u), bw) : T(1));
    return {length, length * (from + to) / 2};
  }
};

}  // namespace vx
