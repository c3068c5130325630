// A map onto given sites on CUDA: the other maps' index, and a thread for each entry.
#pragma once

#include <vx/lookup/kernels.h>

namespace vx::cuda::lookup {

template <int D>
void link_targets(Context& ctx, const MapJob& job, const int32_t* targets, Out<int32_t> table) {
  const Sites<int64_t, D> sites(job.in.bounds, job.in.widths);
  FindSources<D>::launch(ctx, table.numel(), sites, maps::index_sites(ctx, sites, job.coords),
                         Window<D>(job), targets, table);
}

}  // namespace vx::cuda::lookup
