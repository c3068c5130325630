// A map onto given sites on CUDA: the other maps' hash set, and a thread for each entry.
#pragma once

#include <voxelops/lookup/targets.h>
#include <voxelops/maps/cuda.h>

namespace vx::cuda::lookup {

template <int D>
void link_targets(Context& ctx, const MapJob& job, const int32_t* targets, Out<int32_t> table) {
  const int64_t n = job.coords.dim(0), volume = table.dim(1);
  Blank blank(ctx, maps::SiteIndex<int64_t, D>::bytes(n));
  const maps::SiteIndex<int64_t, D> index(blank, job);
  const maps::Window<D> window(job);
  for_each(ctx, n, VX_LAMBDA(int64_t i) { index.add(i); });
  for_each(
      ctx, table.numel(), VX_LAMBDA(int64_t at) {
        const int64_t m = at / volume;
        const int32_t* row = targets + m * (D + 1);
        const bool skipped = window.transposed && has_negative<D>(row);
        table[at] = skipped ? -1 : window.source(index, row, int32_t(at - m * volume));
      });
}

}  // namespace vx::cuda::lookup
