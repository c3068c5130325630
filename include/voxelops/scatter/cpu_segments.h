// The CPU's part of `segments.h`.
#pragma once

#include <voxelops/scatter/index.h>

namespace vx::cpu::scatter {

template <class I>
void list_winners(Context& ctx, In<uint8_t> won, const I* index, int64_t size, int64_t* rows) {
  constexpr int kChannelRun = 256;
  const int64_t channels = won.dim(1), runs = ceil_div(channels, kChannelRun);
  for_each(ctx, won.dim(0) * runs, [=](int64_t at) {
    const int64_t i = at / runs, first = at % runs * kChannelRun;
    if (!within(index[i], size)) return;
    // The winners first, without a branch that could not be predicted.
    const int width = int(lesser<int64_t>(kChannelRun, channels - first));
    uint8_t winners[kChannelRun];
    int count = 0;
    for (int c = 0; c < width; ++c) {
      winners[count] = uint8_t(c);
      count += won[i * channels + first + c] != 0;
    }
    for (int j = 0; j < count; ++j) rows[index[i] * channels + first + winners[j]] = i;
  });
}

inline void find_segments(Context& ctx, const Ragged& batch, int32_t* index) {
  for_each_row(ctx, batch, "offsets", [=](int64_t row, int32_t part) { index[row] = part; });
}

template <class I>
void check_index(Context& ctx, In<I> index, int64_t least, int64_t size, int32_t* rows) {
  const int32_t* narrow = narrow_index(ctx, index, least, size, true);
  for_each(ctx, index.numel(), [=](int64_t i) { rows[i] = narrow[i]; });
}

}  // namespace vx::cpu::scatter
