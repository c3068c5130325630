// From the untyped tv::Tensor that crosses the binding to the typed view that a kernel reads.
#pragma once

#include <tensorview/tensor.h>
#include <voxelops/base.h>
#include <voxelops/pages.h>

#include <string>

namespace vx {

[[noreturn]] inline void unsupported(const char* what) {
  throw std::invalid_argument(std::string("no kernel was generated for this ") + what);
}

template <class T>
View<T> view(const tv::Tensor& tensor, tv::DType dtype, const char* name) {
  if (tensor.ndim() > 0 && tensor.dtype() != dtype) unsupported(name);
  View<T> result{reinterpret_cast<T*>(const_cast<uint8_t*>(tensor.raw_data())), {0, 1, 1, 1, 1}};
  for (int axis = 0; axis < int(tensor.ndim()); ++axis) result.shape[axis] = tensor.dim(axis);
  if constexpr (!std::is_const_v<T>) {
    if (tensor.is_cpu()) prefer_huge_pages(result.data, result.numel() * sizeof(T));
  }
  return result;
}

}  // namespace vx
