// Runs one of the folds of `codegen/pool/kernels.py`, as wide as its arrays allow.
#pragma once

#ifdef VX_CUDA
#include <voxelops/cuda/divider.h>
#include <voxelops/cuda/pack.h>
#else
#include <voxelops/pool/cpu.h>
#endif

#include <voxelops/core/device.h>

namespace vx::VX_DEVICE::pool {

template <template <class, int> class Fold, class T, class... Arguments>
void fold(Context& ctx, In<int32_t> table, In<T> source, Arguments... arguments) {
#ifdef VX_CUDA
  const auto launch = widest<Fold, T>(source.dim(1), source.data, arguments...);
#else
  const auto launch = Fold<T, 1>::launch;
#endif
  launch(ctx, table, source, source, arguments...);
}

}  // namespace vx::VX_DEVICE::pool
