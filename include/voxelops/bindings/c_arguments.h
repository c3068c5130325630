// From the C library's structs to the values that entries take. Nothing in them is trusted.
#pragma once

#include <voxelops.h>
#include <voxelops/core/entry.h>

namespace vx::c {

static_assert(sizeof(void*) == 8, "every field of the C structs takes a multiple of 8 bytes");
static_assert(VOXELOPS_MAX_RANK == Ints::kCapacity);
static_assert(VOXELOPS_BOOL == int(DType::boolean) + 1);
static_assert(VOXELOPS_BFLOAT16 == int(DType::bfloat16) + 1);

// A failure that only this binding knows.
struct Refusal : std::runtime_error {
  voxelops_status status;

  Refusal(voxelops_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}
};

// The `struct_size` of a caller's struct.
inline size_t size_of(const void* given, const char* name, size_t least) {
  require(given, name, " must not be null");
  size_t size;
  memcpy(&size, given, sizeof size);
  require(least <= size && size <= 1 << 16 && size % 8 == 0, name,
          "->struct_size must be the size of that struct, got ", size);
  return size;
}

// Copies a struct of any release into this release's, which holds zeros.
inline void read_struct(const void* given, const char* name, void* ours, size_t known) {
  const size_t size = size_of(given, name, 2 * sizeof(size_t)), shared = lesser(size, known);
  const char* bytes = static_cast<const char*>(given);
  if (std::any_of(bytes + shared, bytes + size, [](char byte) { return byte != 0; })) {
    throw Refusal(VOXELOPS_UNSUPPORTED,
                  text(name) + " sets a field that voxelops " VX_VERSION " does not have");
  }
  memcpy(ours, given, shared);
}

inline int64_t item_size(DType dtype) {
  constexpr int kSizes[] = {4, 4, 2, 1, 8, 1, 1, 2, 8, 2, 4, 8, 2};
  return kSizes[int(dtype)];
}

// INT64_MAX if they are too many, or would be without the empty axes.
inline int64_t bytes_of(const char* name, DType dtype, const Ints& shape) {
  int64_t bytes = item_size(dtype);
  for (const int64_t size : shape) {
    require(size >= 0, name, " must not have a negative size, got ", Listed{shape});
    if (__builtin_mul_overflow(bytes, greater<int64_t>(size, 1), &bytes)) return INT64_MAX;
  }
  return product(shape) == 0 ? 0 : bytes;
}

inline Tensor tensor_of(const char* name, const voxelops_tensor& given, int device) {
  require(given.dtype != VOXELOPS_NONE, name, " must be given, but its dtype is VOXELOPS_NONE");
  if (!within(given.dtype, VOXELOPS_BFLOAT16 + 1)) {
    fail(Fault::type, name, " must have one of the VOXELOPS_ dtypes, got ", given.dtype);
  }
  require(within(given.rank, VOXELOPS_MAX_RANK + 1), name, " must have from 0 to ",
          VOXELOPS_MAX_RANK, " axes, got ", given.rank);
  require(!given.reserved[0] && !given.reserved[1], name, ".reserved must hold zeros");
  const DType dtype = DType(given.dtype - 1);
  Ints sizes{};
  tv::TensorShape shape;
  for (int axis = 0; axis < given.rank; ++axis) {
    sizes.append(given.shape[axis]);
    shape.push_back(given.shape[axis]);
  }
  const int64_t bytes = bytes_of(name, dtype, sizes);
  require(bytes < INT64_MAX, name, " is larger than any memory, with shape ", Listed{sizes});
  require(given.data || bytes == 0, name, " has no memory");
  require(uintptr_t(given.data) % item_size(dtype) == 0, name, " must be aligned to its ",
          item_size(dtype), "-byte elements");
  return tv::from_blob(given.data, shape, tv::DType(dtype), device);
}

template <class T, class List>
Few<T> few_of(const char* name, const List& given) {
  require(within(given.size, VOXELOPS_MAX_RANK + 1), name, " must have from 0 to ",
          VOXELOPS_MAX_RANK, " entries, got ", given.size);
  Few<T> few{{}, int(given.size)};
  std::copy_n(given.values, few.size, few.values);
  return few;
}

inline Ints value_of(const char* name, const voxelops_ints& given) {
  return few_of<int64_t>(name, given);
}

inline Floats value_of(const char* name, const voxelops_floats& given) {
  return few_of<double>(name, given);
}

inline HostInts value_of(const char* name, const voxelops_host_ints& given) {
  require(within(given.size, kMaxRows + 1), name, " must have from 0 to ", Grouped{kMaxRows},
          " entries, got ", given.size);
  require(given.values || given.size == 0, name, " has no memory");
  return HostInts(given.values, given.values + given.size);
}

inline std::optional<int64_t> value_of(const char*, const voxelops_optional_int& given) {
  return given.given ? std::optional(given.value) : std::nullopt;
}

inline Scalar value_of(const char*, const voxelops_scalar& given) {
  return {given.real, given.whole};
}

inline int64_t value_of(const char*, int64_t given) { return given; }
inline double value_of(const char*, double given) { return given; }

}  // namespace vx::c
