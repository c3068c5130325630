// The geometry of a convolution kernel on packed coordinates.
#pragma once

#include <voxelops/core/keys.h>

#include <numeric>

namespace vx {

// The sites of one level. `bounds` holds the batch size, then the spatial shape.
template <class K, int D>
struct Sites {
  KeyLayout<K, D> layout;
  uint32_t bounds[D + 1];

  Sites(const Ints& extents, const Ints& widths) : layout(widths) {
    for (int axis = 0; axis <= D; ++axis) bounds[axis] = uint32_t(extents[axis]);
  }

  // The row's key, or `layout.absent` if it is out of bounds.
  VX_FN K key(const int32_t* row) const {
    K packed = 0;
    bool inside = true;
    VX_UNROLL
    for (int axis = 0; axis <= D; ++axis) {
      packed |= layout.field(axis, row[axis]);
      inside &= uint32_t(row[axis]) < bounds[axis];
    }
    return inside ? packed : layout.absent;
  }
};

// A centred kernel as lines of `width` offsets whose keys are consecutive. Each field of the
// layout has room for the kernel's reach on both sides, so adding an offset never carries.
template <class K, int D>
struct Lines {
  int count = 1, width;
  K centre = 0;  // added to every key, which makes room below
  int sizes[D];
  K steps[D];

  Lines(const KeyLayout<K, D>& layout, const Ints& kernel, const Ints& dilation)
      : width(dilation[D - 1] == 1 ? int(kernel[D - 1]) : 1) {
    for (int axis = 0; axis < D; ++axis) {
      sizes[axis] = int(kernel[axis]) / (axis == D - 1 ? width : 1);
      steps[axis] = kernel[axis] == 1 ? 0 : layout.field(axis + 1, K(dilation[axis]));
      centre += K(kernel[axis] / 2) * steps[axis];
      count *= sizes[axis];
    }
  }

  // From a site's key to the key of the line's first offset.
  VX_FN K delta(int line) const {
    K sum = -centre;
    VX_UNROLL
    for (int axis = D - 1; axis >= 0; --axis) {
      sum += K(line % sizes[axis]) * steps[axis];
      line /= sizes[axis];
    }
    return sum;
  }
};

// Fills one line of a neighbour table. `keys` starts at the first key not below `target`.
template <class K, class Width>
VX_FN void match_line(const K* keys, const int32_t* rows, K target, Width width, int32_t* out) {
  int at = 0;
  for (int x = 0; x < width; ++x) {
    const int32_t hit = keys[at] == target + x;
    out[x] = rows[at] | (hit - 1);
    at += hit;
  }
}

// One axis of a strided or transposed convolution, seen from an input coordinate.
struct Reach {
  int64_t kernel, stride, padding, dilation;
  int64_t tap_step, out_step;  // from one tap that lands on an output to the next
  int fan;                     // the most taps that can land
  int stride_shift;            // -1 unless the stride is a power of two
  bool transposed;

  Reach() = default;
  Reach(int64_t kernel, int64_t stride, int64_t padding, int64_t dilation, bool transposed)
      : kernel(kernel),
        stride(stride),
        padding(padding),
        dilation(dilation),
        transposed(transposed) {
    const int64_t common = std::gcd(stride, dilation);
    tap_step = transposed ? 1 : stride / common;
    out_step = transposed ? dilation : -dilation / common;
    fan = int(ceil_div(kernel, tap_step));
    stride_shift = stride & (stride - 1) ? -1 : bit_width(stride - 1);
  }

  // The usual case of `start`, which has no branch and vectorises.
  VX_FN bool is_shift() const { return !transposed && dilation == 1 && stride_shift >= 0; }
  VX_FN void start_by_shift(int32_t coordinate, int64_t& tap, int64_t& out) const {
    out = (coordinate + padding) >> stride_shift;
    tap = (coordinate + padding) & (stride - 1);
  }

  // The first tap that lands on a whole output coordinate, or `kernel` and above for none.
  VX_FN void start(int32_t coordinate, int64_t& tap, int64_t& out) const {
    const int64_t padded = coordinate + padding;
    if (transposed) {
      tap = 0;
      out = coordinate * stride - padding;
    } else if (dilation == 1) {
      out = stride_shift >= 0 ? padded >> stride_shift : uint32_t(padded) / uint32_t(stride);
      tap = padded - out * stride;
    } else {
      for (tap = 0; tap < kernel && (padded - tap * dilation) % stride != 0;) ++tap;
      out = (padded - tap * dilation) / stride;
    }
  }
};

// The outputs that one input row may reach: always `fan` candidates, some of them not valid.
template <class K, int D>
struct Fan {
  Sites<K, D> outputs;
  Reach axes[D];
  int64_t fan = 1;

  Fan(const Sites<K, D>& outputs, const Ints& kernel, const Ints& stride, const Ints& padding,
      const Ints& dilation, bool transposed)
      : outputs(outputs) {
    for (int a = 0; a < D; ++a) {
      axes[a] = Reach(kernel[a], stride[a], padding[a], dilation[a], transposed);
      fan *= axes[a].fan;
    }
  }

  // Calls `emit(output key, kernel offset, valid)` for each candidate. `Taps`, unless 0, is every
  // axis's fan, which unrolls the loops.
  template <int Taps = 0, class Emit>
  VX_FN void visit(const int32_t* row, bool valid, Emit&& emit) const {
    int64_t taps[D], outs[D];
    VX_UNROLL
    for (int a = 0; a < D; ++a) axes[a].start(valid ? row[a + 1] : 0, taps[a], outs[a]);
    expand<Taps, 0>(taps, outs, outputs.layout.field(0, row[0]), 0, valid, emit);
  }

 private:
  template <int Taps, int A, class Emit>
  VX_FN void expand(const int64_t* taps, const int64_t* outs, K key, uint32_t offset, bool valid,
                    Emit& emit) const {
    if constexpr (A == D) {
      emit(key, offset, valid);
    } else {
      const Reach& axis = axes[A];
      int64_t tap = taps[A], out = outs[A];
      for (int j = 0; j < (Taps ? Taps : axis.fan);
           ++j, tap += axis.tap_step, out += axis.out_step) {
        expand<Taps, A + 1>(taps, outs, key | outputs.layout.field(A + 1, K(out)),
                            offset * uint32_t(axis.kernel) + uint32_t(tap),
                            valid & (tap < axis.kernel) & within(out, outputs.bounds[A + 1]), emit);
      }
    }
  }
};

}  // namespace vx
