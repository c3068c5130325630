// What the generated entries share: from tv::Tensor and plain values to an op's checked struct.
#pragma once

#include <tensorview/tensor.h>
#include <voxelops/core/context.h>

#include <optional>

namespace vx {

using Tensor = tv::Tensor;
using MaybeTensor = std::optional<tv::Tensor>;

static_assert(int(DType::boolean) == tv::bool_ && int(DType::bfloat16) == tv::bfloat16);

inline DType dtype_of(const Tensor& tensor) { return DType(tensor.dtype()); }

// Axes [first, first + count).
inline Ints axes_of(const Tensor& tensor, int first, int count) {
  Ints axes{{}, count};
  for (int i = 0; i < count; ++i) axes.values[i] = tensor.dim(first + i);
  return axes;
}

inline Ints shape_of(const Tensor& tensor) { return axes_of(tensor, 0, int(tensor.ndim())); }

template <class List>
int64_t length(const List& list) {
  return list.end() - list.begin();
}

inline void* data_of(const Tensor& tensor) { return const_cast<uint8_t*>(tensor.raw_data()); }

// `named` axes, after any number of leading ones if `open`. Returns the number of those. Unless
// the op has its own limits, no named axis may be longer than rows can be numbered.
inline int expect_rank(const char* name, const Tensor& tensor, const char* axes, int named,
                       bool open, bool limited) {
  const int leading = int(tensor.ndim()) - named;
  if (leading < 0 || (leading > 0 && !open)) {
    fail(Fault::value, name, " must have shape ", axes, ", got ", Listed{shape_of(tensor)});
  }
  for (int axis = leading; limited && axis < leading + named; ++axis) {
    require_rows(name, tensor.dim(axis));
  }
  return leading;
}

inline void expect_shape(const char* name, const Tensor& tensor, const Ints& expected) {
  const Ints found = shape_of(tensor);
  require(found == expected, name, " must have shape ", Listed{expected}, ", got ", Listed{found});
}

inline std::string dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"float32", "int32",  "int16",   "int8",  "float64",
                                    "bool",    "uint8",  "float16", "int64", "uint16",
                                    "uint32",  "uint64", "bfloat16"};
  return within(int(dtype), std::size(kNames)) ? kNames[int(dtype)] : "another";
}

// `like` names the argument that settled the dtype, if one did.
inline void expect_dtype(const char* name, const Tensor& tensor, DType expected,
                         const char* like = nullptr) {
  if (dtype_of(tensor) == expected) return;
  fail(Fault::type, name, " must have dtype ", dtype_name(expected), like ? " like " : "",
       like ? like : "", ", got ", dtype_name(dtype_of(tensor)));
}

[[noreturn]] inline void refuse_dtype(const char* name, const char* choices, DType found) {
  fail(Fault::type, name, " must have dtype ", choices, ", got ", dtype_name(found));
}

// The position of `value` among the options.
inline int choose(const char* name, std::string_view value,
                  std::initializer_list<std::string_view> options) {
  for (const auto& option : options) {
    if (option == value) return int(&option - options.begin());
  }
  std::string listed;
  for (const auto& option : options) listed += (listed.empty() ? "'" : ", '") + text(option) + "'";
  fail(Fault::value, name, " must be one of ", listed, ", got '", value, "'");
}

// A view that has no data until `attach` is called.
template <class T>
View<T> outline(const Tensor& tensor, int folded = 1) {
  return view_of<T>(nullptr, shape_of(tensor), folded);
}

template <class T>
View<T> outline(const MaybeTensor& tensor, int folded = 1) {
  return tensor ? outline<T>(*tensor, folded) : View<T>{nullptr, {0, 1, 1, 1, 1}};
}

template <class T>
void attach(Context& ctx, int argument, const Tensor& tensor, View<T>& view) {
  if (view.numel() > 0) view.data = static_cast<T*>(ctx.input(argument, data_of(tensor)));
}

template <class T>
void attach(Context& ctx, int argument, const MaybeTensor& tensor, View<T>& view) {
  if (tensor) attach(ctx, argument, *tensor, view);
}

}  // namespace vx
