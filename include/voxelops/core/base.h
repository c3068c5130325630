// The vocabulary of every op: typed views and small value lists.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <vector>

// VX_FN marks per-element logic that host and device share. VX_LAMBDA opens a loop or kernel body.
#ifdef __CUDACC__
#define VX_FN __host__ __device__ __forceinline__
#define VX_LAMBDA [=] __device__
#define VX_UNROLL _Pragma("unroll")
#else
#define VX_FN inline __attribute__((always_inline))
#define VX_LAMBDA [=]
#define VX_UNROLL _Pragma("GCC unroll 16")
#endif

namespace vx {

constexpr int kMaxRank = 5;
// Rows are numbered in 32 bits, with a little room for sentinels.
constexpr int64_t kMaxRows = (int64_t(1) << 31) - 1024, kMaxExtent = INT32_MAX;

// A contiguous tensor. It converts to its pointer, which is null for None and for no elements.
template <class T>
struct View {
  T* data;
  int64_t shape[kMaxRank];

  VX_FN operator T*() const { return data; }
  VX_FN int64_t dim(int axis) const { return shape[axis]; }
  VX_FN int64_t numel() const { return shape[0] * shape[1] * shape[2] * shape[3] * shape[4]; }
};

template <class T>
using In = View<const T>;
template <class T>
using Out = View<T>;

// A short list, held by value so that a kernel can capture it.
template <class T>
struct Few {
  static constexpr int kCapacity = 8;
  T values[kCapacity];
  int size;

  VX_FN T operator[](int i) const { return values[i]; }
  const T* begin() const { return values; }
  const T* end() const { return values + size; }
  bool operator==(const Few& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  void append(T value) {
    if (size == kCapacity) throw std::length_error("a tensor may have at most 8 axes");
    values[size++] = value;
  }
  void append(const Few& more) {
    for (const T value : more) append(value);
  }
};

using Ints = Few<int64_t>;
using Floats = Few<double>;
// A list of any length, for host code only.
using HostInts = std::vector<int64_t>;

// A number for a tensor of any dtype, since neither form holds every value of the other.
struct Scalar {
  double real;
  int64_t whole;
};

// Numbers and lists of them, joined into one list.
template <class... Parts>
Ints ints(const Parts&... parts) {
  Ints joined{};
  (joined.append(parts), ...);
  return joined;
}

// The product of sizes that are not negative, or INT64_MAX if it is more.
inline int64_t product(const Ints& sizes) {
  int64_t total = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(total, size, &total)) total = INT64_MAX;
  }
  return total;
}

template <class T>
VX_FN constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
VX_FN constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

VX_FN constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Whether 0 <= index < size, in one comparison.
VX_FN constexpr bool within(int64_t index, int64_t size) {
  return uint64_t(index) < uint64_t(size);
}

// The bits needed to write every value from 0 to `largest`.
VX_FN constexpr int bit_width(uint64_t largest) {
  int bits = 0;
  for (; largest; largest >>= 1) ++bits;
  return bits;
}

template <class To, class From>
VX_FN To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// The first position in [0, n) whose value is not below `target`, or n.
template <class T>
VX_FN int64_t lower_bound(const T* sorted, int64_t n, T target) {
  int64_t low = 0;
  while (n > 0) {
    const int64_t half = n / 2;
    const bool right = sorted[low + half] < target;
    low += right ? half + 1 : 0;
    n = right ? n - half - 1 : half;
  }
  return low;
}

}  // namespace vx
