// Neighbouring elements that one instruction loads or stores.
#pragma once

#include <voxelops/core/base.h>

namespace vx::cuda {

template <class T, int Width>
struct alignas(lesser<size_t>(Width * sizeof(T), 16)) Pack {
  T values[Width];

  __device__ T& operator[](int j) { return values[j]; }
  __device__ const T& operator[](int j) const { return values[j]; }
  __device__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

template <int Width, class T>
__device__ Pack<T, Width> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, Width>*>(from);
}

// Whether rows of this length are whole packs in each of these arrays. A tensor may be a view that
// begins anywhere. Arguments that are no pointers are ignored.
template <int Width, class... Arrays>
bool has_packs(int64_t length, const Arrays&... arrays) {
  const auto aligned = [](const auto& array) {
    using Array = std::decay_t<decltype(array)>;
    if constexpr (std::is_pointer_v<Array>) {
      return uintptr_t(array) % alignof(Pack<std::remove_pointer_t<Array>, Width>) == 0;
    } else {
      return true;
    }
  };
  return length % Width == 0 && (aligned(arrays) && ...);
}

// The `launch` of a kernel's variant for four channels if these arrays allow it, or else for one.
template <template <class, int> class Kernel, class T, class... Arrays>
auto widest(int64_t channels, const Arrays&... arrays) {
  if constexpr (sizeof(T) <= 4) {
    if (has_packs<4>(channels, arrays...)) return &Kernel<T, 4>::launch;
  }
  return &Kernel<T, 1>::launch;
}

}  // namespace vx::cuda
