// Division by a number that the host knows. A card has no instruction for it, but has one for the
// high half of a product (Granlund and Montgomery, 1994).
#pragma once

#include <voxelops/core/base.h>

namespace vx::cuda {

// U is uint32_t or uint64_t, and dividends leave its top bit clear.
template <class U>
struct Divider {
  U value, factor;
  int shift;

  // An empty axis gives 0, by which nothing is then divided.
  Divider(int64_t divisor = 1) : value(U(greater<int64_t>(divisor, 1))) {
    using Twice = std::conditional_t<sizeof(U) == 4, uint64_t, unsigned __int128>;
    shift = bit_width(value - 1);
    factor = U((((Twice(1) << shift) - value) << 8 * sizeof(U)) / value + 1);
  }

  __device__ U quotient(U n) const {
    return ((sizeof(U) == 4 ? U(__umulhi(n, factor)) : U(__umul64hi(n, factor))) + n) >> shift;
  }

  // Returns the remainder, and leaves the quotient in `n`.
  __device__ U take(U& n) const {
    const U whole = n;
    n = quotient(whole);
    return whole - n * value;
  }
};

}  // namespace vx::cuda
