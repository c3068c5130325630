// The epilogue of a tile on the CPU.
#pragma once

#include <voxelops/conv/cpu_moments.h>
#include <voxelops/conv/cpu_panels.h>

namespace vx::cpu::conv {

// `with_element` for the dtypes that go with sums of type W.
template <class W, class F>
void with_element_for(DType dtype, const F& body) {
  with_element(dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_integral_v<W> || (std::is_same_v<W, Wide<T>> && !std::is_integral_v<T>)) {
      body(element);
    }
  });
}

// The epilogue of one panel of some rows. With a residual or an int8 result it goes a step at a
// time, so that each loop vectorises.
template <class W>
void finish_rows(const Epilogue<Wide<W>>& epilogue, const W* sums, int64_t width, const Slab& slab,
                 const Plan& plan, int64_t tile) {
  using V = Wide<W>;
  constexpr int64_t kCells = 2048;
  alignas(64) V storage[kCells];
  V* values = storage;
  // A row of int8 is too short for a vector loop, so rows are converted end to end in here.
  alignas(64) int8_t byte_storage[kCells];
  int8_t* bytes = byte_storage;
  const Epilogue<V> e = epilogue;
  const float residual_step = e.residual_step(), gain = e.gain();
  const int64_t channel = slab.channel, used = slab.used, count = plan.size(tile);
  int64_t starts[kTileRows];
  for (int64_t r = 0; r < count; ++r) starts[r] = plan.row(tile * kTileRows + r) * e.channels;
  const bool has_steps = e.residual || e.out_dtype == DType::int8;
  with_element_for<W>(e.out_dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) > 1) {
      if (has_steps) return;
      for_cells<32, 64>(
          count, used,
          [=, start = +starts, to = static_cast<T*>(e.out) + channel](int64_t r, int64_t c) {
            to[start[r] + c] =
                encoded<T>(e.activation(e.affine(V(sums[r * width + c]), channel + c)), 1);
          });
    }
  });
  for (int64_t done = 0; has_steps && done < count; done += kCells / width) {
    const int64_t rows = lesser(kCells / width, count - done);
    const int64_t* start = starts + done;
    for_cells(rows, used, [=, from = sums + done * width](int64_t r, int64_t c) {
      values[r * used + c] = e.affine(V(from[r * width + c]), channel + c);
    });
    if (e.residual) {
      with_element_for<W>(e.residual_dtype, [&](auto element) {
        const auto* from = static_cast<const decltype(element)*>(e.residual) + channel;
        if constexpr (sizeof(element) == 1) {
          for (int64_t r = 0; r < rows; ++r) memcpy(bytes + r * used, from + start[r], used);
          for_cells(1, rows * used,
                    [=](int64_t, int64_t i) { values[i] += decoded<V>(bytes[i], residual_step); });
        } else {
          for_cells(rows, used, [=](int64_t r, int64_t c) {
            values[r * used + c] += decoded<V>(from[start[r] + c], residual_step);
          });
        }
      });
    }
    with_element_for<W>(e.out_dtype, [&](auto element) {
      using T = decltype(element);
      T* to = static_cast<T*>(e.out) + channel;
      if constexpr (sizeof(T) == 1) {
        for_cells(1, rows * used, [=](int64_t, int64_t i) {
          bytes[i] = encoded<T>(e.activation(values[i]), gain);
        });
        for (int64_t r = 0; r < rows; ++r) memcpy(to + start[r], bytes + r * used, used);
      } else {
        for_cells(rows, used, [=](int64_t r, int64_t c) {
          to[start[r] + c] = encoded<T>(e.activation(values[r * used + c]), gain);
        });
      }
    });
  }
  if constexpr (!std::is_integral_v<W>) {
    if (!e.moments.means) return;
    with_element_for<W>(
        e.out_dtype, [&](auto element) { measure_tile<decltype(element)>(e, slab, plan, tile); });
  }
}

// Lists what `finish_rows` will write and read.
template <class V>
void prefetch_results(Prefetcher& ahead, const Epilogue<V>& e, const Slab& slab, const Plan& plan,
                      int64_t tile) {
  for (const auto& [data, dtype] : {std::pair<const void*, DType>{e.out, e.out_dtype},
                                    std::pair<const void*, DType>{e.residual, e.residual_dtype}}) {
    if (!data) continue;
    int64_t size;
    with_element(dtype, [&](auto element) { size = sizeof(element); });
    prefetch_tile(ahead, plan, tile, static_cast<const char*>(data) + slab.channel * size,
                  e.channels * size, slab.used * size);
  }
}

}  // namespace vx::cpu::conv
