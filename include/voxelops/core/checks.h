// What the generated entries share: from tv::Tensor and plain values to an op's checked struct.
// tensorview's headers take seconds to parse, so only `entry.h` includes them, and defines these.
#pragma once

#include <voxelops/core/context.h>

#include <optional>

namespace tv {
struct Tensor;
}

namespace vx {

using Tensor = tv::Tensor;
using MaybeTensor = std::optional<tv::Tensor>;

// Null for None. Call it as `vx::pointer_to`, since a lookup by argument needs the whole type.
const Tensor* pointer_to(const MaybeTensor& tensor);

DType dtype_of(const Tensor& tensor);
void* data_of(const Tensor& tensor);
Ints shape_of(const Tensor& tensor);
// Axes [first, first + count).
Ints axes_of(const Tensor& tensor, int first, int count);

template <class List>
int64_t length(const List& list) {
  return list.end() - list.begin();
}

// `named` axes, after any number of leading ones if `open`. Returns the number of those. Unless
// the op has its own limits, no named axis may be longer than rows can be numbered.
int expect_rank(const char* name, const Tensor& tensor, const char* axes, int named, bool open,
                bool limited);
void expect_shape(const char* name, const Tensor& tensor, const Ints& expected);
// `like` names the argument that settled the dtype, if one did.
void expect_dtype(const char* name, const Tensor& tensor, DType expected,
                  const char* like = nullptr);
[[noreturn]] void refuse_dtype(const char* name, const char* choices, DType found);

// The position of `value` among the options.
int choose(const char* name, std::string_view value,
           std::initializer_list<std::string_view> options);

// The sizes of a view of the tensor, in which its first `folded` axes count as one.
View<void> sizes_of(const Tensor* tensor, int folded);
// The contiguous memory of an argument, or null if it has no elements.
void* memory_of(Context& ctx, int argument, const Tensor* tensor);

// A view that has no data until `attach` is called.
template <class T>
View<T> outline(const Tensor* tensor, int folded = 1) {
  return bit_cast<View<T>>(sizes_of(tensor, folded));
}

template <class T>
void attach(Context& ctx, int argument, const Tensor* tensor, View<T>& view) {
  view.data = static_cast<T*>(memory_of(ctx, argument, tensor));
}

}  // namespace vx
