// The definitions of `checks.h`. A binding includes this in exactly one of its sources.
#pragma once

#include <tensorview/tensor.h>
#include <voxelops/core/checks.h>

namespace vx {

static_assert(int(DType::boolean) == tv::bool_ && int(DType::bfloat16) == tv::bfloat16);

const Tensor* pointer_to(const MaybeTensor& tensor) { return tensor ? &*tensor : nullptr; }
DType dtype_of(const Tensor& tensor) { return DType(tensor.dtype()); }
void* data_of(const Tensor& tensor) { return const_cast<uint8_t*>(tensor.raw_data()); }
Ints shape_of(const Tensor& tensor) { return axes_of(tensor, 0, int(tensor.ndim())); }

Ints axes_of(const Tensor& tensor, int first, int count) {
  Ints axes{{}, count};
  for (int i = 0; i < count; ++i) axes.values[i] = tensor.dim(first + i);
  return axes;
}

int expect_rank(const char* name, const Tensor& tensor, const char* axes, int named, bool open,
                bool limited) {
  const int leading = int(tensor.ndim()) - named;
  if (leading < 0 || (leading > 0 && !open)) {
    fail(Fault::value, name, " must have shape ", axes, ", got ", Listed{shape_of(tensor)});
  }
  for (int axis = leading; limited && axis < leading + named; ++axis) {
    require_rows(name, tensor.dim(axis));
  }
  return leading;
}

void expect_shape(const char* name, const Tensor& tensor, const Ints& expected) {
  const Ints found = shape_of(tensor);
  require(found == expected, name, " must have shape ", Listed{expected}, ", got ", Listed{found});
}

inline std::string dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"float32", "int32",  "int16",   "int8",  "float64",
                                    "bool",    "uint8",  "float16", "int64", "uint16",
                                    "uint32",  "uint64", "bfloat16"};
  return within(int(dtype), std::size(kNames)) ? kNames[int(dtype)] : "another";
}

void expect_dtype(const char* name, const Tensor& tensor, DType expected, const char* like) {
  if (dtype_of(tensor) == expected) return;
  fail(Fault::type, name, " must have dtype ", dtype_name(expected), like ? " like " : "",
       like ? like : "", ", got ", dtype_name(dtype_of(tensor)));
}

void refuse_dtype(const char* name, const char* choices, DType found) {
  fail(Fault::type, name, " must have dtype ", choices, ", got ", dtype_name(found));
}

int choose(const char* name, std::string_view value,
           std::initializer_list<std::string_view> options) {
  for (const auto& option : options) {
    if (option == value) return int(&option - options.begin());
  }
  std::string listed;
  for (const auto& option : options) listed += (listed.empty() ? "'" : ", '") + text(option) + "'";
  fail(Fault::value, name, " must be one of ", listed, ", got '", value, "'");
}

View<void> sizes_of(const Tensor* tensor, int folded) {
  if (!tensor) return {nullptr, {0, 1, 1, 1, 1}};
  return view_of<void>(nullptr, shape_of(*tensor), folded);
}

void* memory_of(Context& ctx, int argument, const Tensor* tensor) {
  return tensor && product(shape_of(*tensor)) > 0 ? ctx.input(argument, data_of(*tensor)) : nullptr;
}

}  // namespace vx
