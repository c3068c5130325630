// The vocabulary of every op: typed views, small value lists and the call's context.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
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

// A short Python sequence, held by value so that a kernel can capture it.
template <class T>
struct Few {
  static constexpr int kCapacity = 8;
  T values[kCapacity];
  int size;

  VX_FN T operator[](int i) const { return values[i]; }
};

using Ints = Few<int64_t>;
using Floats = Few<double>;
// A Python sequence of any length, for host code only.
using HostInts = std::vector<int64_t>;

// Where a call runs, and its source of scratch memory.
class Context {
 public:
  int threads = 1;
  int device = -1;
  void* stream = nullptr;

  // Uninitialised memory from torch, valid until the op returns. Ask outside parallel regions.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * int64_t(sizeof(T))));
  }

 protected:
  virtual void* allocate(int64_t bytes) = 0;
  ~Context() = default;
};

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
