// Box overlaps on the CPU. `cuda.h` has the same three entry points.
// Pairs that may overlap wait in a queue, so that the geometry always runs on full vectors.
#pragma once

#include <voxelops/boxes/overlap.h>
#include <voxelops/cpu/runtime.h>

#include <utility>

namespace vx::cpu::boxes {

template <class T, int C>
struct PairQueue {
  static constexpr int kCapacity = 64, kLanes = 16;
  // A row for each value. Lanes past `size` hold older pairs, whose results nobody reads.
  alignas(64) T a[C * kCapacity] = {}, b[C * kCapacity] = {}, results[C * kCapacity] = {};
  alignas(64) T weights[kCapacity] = {};
  int64_t tags[kCapacity];
  int size = 0;

  // Returns whether the queue is now full.
  VX_FN bool push(const Box<T, C>& first, const Box<T, C>& second, int64_t tag) {
    first.store(a + size, kCapacity);
    second.store(b + size, kCapacity);
    tags[size] = tag;
    return ++size == kCapacity;
  }

  // Calls `use(tag, value)` for each pair, in order, and empties the queue.
  template <class Use>
  void drain_values(int64_t mode, const Use& use) {
    compute<false>(mode);
    for (int k = 0; k < size; ++k) use(tags[k], results[k]);
    size = 0;
  }

  // Sums the pairs' weighted gradients into the rows that their tags name, and empties the queue.
  // A row's pairs come one after another, and may be so many that the sum needs float64.
  void drain_gradients(int64_t mode, T* sums) {
    compute<true>(mode);
    for (int k = 0; k < size; ++k) {
      if (std::exchange(row_, tags[k]) != tags[k]) std::fill_n(totals_, C, 0.0);
      for (int c = 0; c < C; ++c) sums[row_ * C + c] = T(totals_[c] += results[c * kCapacity + k]);
    }
    size = 0;
  }

 private:
  int64_t row_ = -1;
  double totals_[C];

  // Out of line: every caller shares one copy for each instruction set.
  template <bool Gradient>
  __attribute__((noinline)) void compute(int64_t mode) {
    simd([this, divisor = Divisor<T>(mode)](auto) {
      for (int base = 0; base < size; base += kLanes) {
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanes; ++lane) {
          const int k = base + lane;
          Box<T, C> first, second;
          VX_UNROLL
          for (int c = 0; c < C; ++c) {
            first.v[c] = a[c * kCapacity + k];
            second.v[c] = b[c * kCapacity + k];
          }
          // Not const, here or inside: GCC then keeps the object in memory and does not vectorise.
          Overlap<T, C> overlap(first, second, divisor);
          if constexpr (Gradient) {
            const Box<T, C> gradient = overlap.gradient(weights[k]);
            VX_UNROLL
            for (int c = 0; c < C; ++c) results[c * kCapacity + k] = gradient.v[c];
          } else {
            results[k] = overlap.value();
          }
        }
      }
    });
  }
};

// A bit for each of the table's next bounds, at most `count`, that is not apart from `own`.
template <class T>
VX_FN uint32_t near_bits(const BoundsTable<T>& table, int64_t first, int64_t count,
                         const Bounds<T>& own) {
  constexpr int kRun = BoundsTable<T>::kRun;
  uint32_t bits = 0;
#pragma GCC unroll 1
  for (int j = 0; j < kRun; ++j) bits |= uint32_t(!own.apart(table[first + j])) << j;
  return count < kRun ? bits & ((1u << count) - 1) : bits;
}

// Lists the j below `count` whose bounds `table[first + j]` are near `own`; returns their number.
template <class T>
__attribute__((noinline)) int list_near(const BoundsTable<T>& table, int64_t first, int count,
                                        const Bounds<T>& own, int32_t* near) {
  int found = 0;
  simd([=, &found](auto) {
    int size = 0;
    for (int j = 0; j < count; j += BoundsTable<T>::kRun) {
      for (uint32_t bits = near_bits(table, first + j, count - j, own); bits; bits &= bits - 1) {
        near[size++] = j + __builtin_ctz(bits);
      }
    }
    found = size;
  });
  return found;
}

// Gives each task some rows of `a` and a queue. Calls `visit(queue, row, other, pair)` in order
// for the pairs that may overlap, with `start(begin, end)` before and `finish(queue)` after.
template <class T, int C, class Start, class Visit, class Finish>
void for_near_pairs(Context& ctx, const Pairing<T, C>& pairs, const Start& start,
                    const Visit& visit, const Finish& finish) {
  constexpr int kSpan = 2048;
  const int64_t rows = pairs.rows(), m = pairs.m;
  const BoundsTable<T> table(ctx, pairs.aligned ? 0 : pairs.batches * m);
  if (!pairs.aligned) {
    for_each(ctx, pairs.batches * m, [=](int64_t j) { table.set(j, bounds_of(pairs.second(j))); });
  }
  const int64_t step = pairs.aligned ? 4096 : ceil_div(1 << 16, m + 16);
  parallel_tasks(ctx, ceil_div(rows, step), [&](int64_t task, int) {
    const int64_t begin = task * step, end = lesser(begin + step, rows);
    PairQueue<T, C> queue;
    int32_t near[kSpan];
    start(begin, end);
    for (int64_t row = begin; row < end; ++row) {
      if (pairs.aligned) {
        visit(queue, row, row, row);
        continue;
      }
      const Bounds<T> own = bounds_of(pairs.first(row));
      const int64_t others = row / pairs.n * m;
      for (int64_t j = 0; j < m; j += kSpan) {
        const int found =
            list_near(table, others + j, int(lesser<int64_t>(kSpan, m - j)), own, near);
        const int64_t pair = pairs.index(row, j), stride = pairs.stride();
        for (int k = 0; k < found; ++k) {
          visit(queue, row, others + j + near[k], pair + near[k] * stride);
        }
      }
    }
    finish(queue);
  });
}

template <class T, int C>
void overlap_values(Context& ctx, const Pairing<T, C>& pairs, int64_t mode, T* out) {
  const auto drain = [=](PairQueue<T, C>& queue) {
    queue.drain_values(mode, [=](int64_t pair, T value) { out[pair] = value; });
  };
  const auto clear = [=](int64_t begin, int64_t end) {
    if (!pairs.aligned) std::fill(out + begin * pairs.m, out + end * pairs.m, T(0));
  };
  const auto visit = [=](PairQueue<T, C>& queue, int64_t row, int64_t other, int64_t pair) {
    if (queue.push(pairs.first(row), pairs.second(other), pair)) drain(queue);
  };
  for_near_pairs(ctx, pairs, clear, visit, drain);
}

// The gradient of the first boxes. A row belongs to one task, which adds its pairs in order.
template <class T, int C>
void overlap_gradients(Context& ctx, const Pairing<T, C>& pairs, int64_t mode, const T* weights,
                       T* out) {
  const auto drain = [=](PairQueue<T, C>& queue) { queue.drain_gradients(mode, out); };
  const auto clear = [=](int64_t begin, int64_t end) {
    std::fill(out + begin * C, out + end * C, T(0));
  };
  const auto visit = [=](PairQueue<T, C>& queue, int64_t row, int64_t other, int64_t pair) {
    queue.weights[queue.size] = weights[pair];
    if (queue.push(pairs.first(row), pairs.second(other), row)) drain(queue);
  };
  for_near_pairs(ctx, pairs, clear, visit, drain);
}

// Fills `first` [B, N] or `all` [B, N, M]. A scan's neighbouring points lie close together, so the
// bounds of a block of them rule out most boxes.
template <class T>
void locate_points(Context& ctx, In<T> points, bool flat, const Enclosure<T>* boxes, int64_t m,
                   int64_t* first, bool* all) {
  constexpr int kBlock = 128;
  const int64_t n = points.dim(1), columns = points.dim(2), blocks = ceil_div(n, kBlock);
  const auto locate = [=](int64_t task) {
    const int64_t batch = task / blocks, offset = task % blocks * kBlock,
                  begin = batch * n + offset;
    const int size = int(lesser<int64_t>(kBlock, n - offset));
    T x[kBlock], y[kBlock], z[kBlock];
    int32_t found[kBlock];
    Bounds<T> bounds = Bounds<T>::nowhere();
    for (int k = 0; k < kBlock; ++k) {
      const T* point = points + (begin + lesser(k, size - 1)) * columns;
      x[k] = point[0];
      y[k] = point[1];
      z[k] = flat ? T(0) : point[2];
      found[k] = -1;
      bounds.include({x[k], y[k], x[k], y[k]});
    }
    if (all) std::fill(all + begin * m, all + (begin + size) * m, false);
    // Backwards, so that the first box has the last word.
    for (int32_t j = int32_t(m) - 1; j >= 0; --j) {
      const Enclosure<T> box = boxes[batch * m + j];
      if (bounds.apart(box.bounds)) continue;
      int32_t hits = 0;
      for (int k = 0; k < kBlock; ++k) {
        const bool inside = box.holds(x[k], y[k], z[k]);
        found[k] = inside ? j : found[k];
        hits += inside;
      }
      for (int k = 0; all && hits && k < size; ++k) all[(begin + k) * m + j] = found[k] == j;
    }
    if (first) std::copy_n(found, size, first + begin);
  };
  for_each(ctx, points.dim(0) * blocks, locate, ceil_div(1024, m + 16));
}

}  // namespace vx::cpu::boxes
