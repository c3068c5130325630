// Box overlaps on CUDA. `cpu.h` has the same three entry points.
#pragma once

#include <voxelops/boxes/overlap.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda::boxes {

// The bounds of all first boxes, then of all second ones.
template <class T, int C>
BoundsTable<T> tabulate_bounds(Context& ctx, const Pairing<T, C>& pairs) {
  const int64_t rows = pairs.rows(), count = rows + pairs.batches * pairs.m;
  const BoundsTable<T> table(ctx, count);
  for_each(
      ctx, count, VX_LAMBDA(int64_t i) {
        table.set(i, bounds_of(i < rows ? pairs.first(i) : pairs.second(i - rows)));
      });
  return table;
}

template <class T, int C>
void overlap_values(Context& ctx, const Pairing<T, C>& pairs, int64_t mode, T* out) {
  const Divisor<T> divisor(mode);
  const int64_t rows = pairs.rows();
  if (pairs.aligned) {
    return for_each(
        ctx, rows, VX_LAMBDA(int64_t i) {
          out[i] = Overlap<T, C>(pairs.first(i), pairs.second(i), divisor).value();
        });
  }
  const BoundsTable<T> table = tabulate_bounds(ctx, pairs);
  for_each(
      ctx, rows * pairs.m, VX_LAMBDA(int64_t pair) {
        const int64_t row = pair / pairs.m, j = pair - row * pairs.m;
        const int64_t other = pairs.batches == 1 ? j : row / pairs.n * pairs.m + j;
        out[pair] = table[row].apart(table[rows + other])
                        ? T(0)
                        : Overlap<T, C>(pairs.first(row), pairs.second(other), divisor).value();
      });
}

// The gradient of the first boxes. A warp adds up one row's span of partners in a fixed order, and
// a second kernel adds the spans.
template <class T, int C>
void overlap_gradients(Context& ctx, const Pairing<T, C>& pairs, int64_t mode, const T* weights,
                       T* out) {
  constexpr int kThreads = 128, kSpan = 1024;
  const Divisor<T> divisor(mode);
  const int64_t rows = pairs.rows(), spans = ceil_div(pairs.m, kSpan);
  if (pairs.aligned) {
    return for_each(
        ctx, rows, VX_LAMBDA(int64_t i) {
          const Overlap<T, C> overlap(pairs.first(i), pairs.second(i), divisor);
          overlap.gradient(weights[i]).store(out + i * C);
        });
  }
  const BoundsTable<T> table = tabulate_bounds(ctx, pairs);
  T* partials = spans == 1 ? out : ctx.scratch<T>(rows * spans * C);
  launch<kThreads>(
      ctx, ceil_div(rows * spans, kThreads / 32), VX_LAMBDA() {
        const int64_t warp = int64_t(blockIdx.x) * (kThreads / 32) + threadIdx.x / 32;
        // Spare warps repeat the last one's work and drop it, so that all lanes reach the shuffles.
        const int64_t task = lesser(warp, rows * spans - 1), row = task / spans;
        const int64_t begin = task % spans * kSpan + threadIdx.x % 32;
        const int64_t others = row / pairs.n * pairs.m;
        const Bounds<T> own = table[row];
        // Listing a lane's near partners first keeps the lanes together in the geometry.
        uint32_t near = 0;
        for (int k = 0; k < kSpan / 32 && begin + 32 * k < pairs.m; ++k) {
          near |= uint32_t(!own.apart(table[rows + others + begin + 32 * k])) << k;
        }
        Box<T, C> sum{};
        for (; near; near &= near - 1) {
          const int64_t j = begin + 32 * (__ffs(int(near)) - 1);
          const Overlap<T, C> overlap(pairs.first(row), pairs.second(others + j), divisor);
          const Box<T, C> term = overlap.gradient(weights[pairs.index(row, j)]);
          VX_UNROLL
          for (int c = 0; c < C; ++c) sum.v[c] += term.v[c];
        }
        VX_UNROLL
        for (int c = 0; c < C; ++c) {
          for (int flip = 16; flip; flip /= 2) {
            sum.v[c] += __shfl_xor_sync(kAllLanes, sum.v[c], flip);
          }
        }
        if (threadIdx.x % 32 == 0 && task == warp) sum.store(partials + task * C);
      });
  if (spans == 1) return;
  for_each(
      ctx, rows * C, VX_LAMBDA(int64_t i) {
        double sum = 0;
        for (int64_t k = 0; k < spans; ++k) sum += partials[(i / C * spans + k) * C + i % C];
        out[i] = T(sum);
      });
}

// Fills `first` [B, N] or `all` [B, N, M].
template <class T>
void locate_points(Context& ctx, In<T> points, bool flat, const Enclosure<T>* boxes, int64_t m,
                   int64_t* first, bool* all) {
  const int64_t n = points.dim(1), columns = points.dim(2), width = all ? m : 1;
  for_each(
      ctx, points.dim(0) * n * width, VX_LAMBDA(int64_t task) {
        const int64_t i = task / width;
        const T* point = points + i * columns;
        const T x = point[0], y = point[1], z = flat ? T(0) : point[2];
        const Enclosure<T>* own = boxes + i / n * m;
        if (all) {
          all[task] = own[task - i * width].holds(x, y, z);
          return;
        }
        int64_t j = 0;
        while (j < m && !own[j].holds(x, y, z)) ++j;
        first[i] = j < m ? j : -1;
      });
}

}  // namespace vx::cuda::boxes
