// The sorted places of keys among the distinct ones, found without a sort.
#pragma once

#include <voxelops/cpu/runtime.h>

namespace vx::cpu::maps {

// Keys go down a tree of 64-bit maps, six bits a level. A key's node on the next level is the
// number of set bits before its own. The top level is dense, and for a coarse grid the only one.
// `words` and `before` have room for n entries. Returns the number of distinct keys.
template <class K>
int64_t rank_keys(const K* keys, int64_t n, uint64_t* words, int32_t* before, int32_t* ranks) {
  if (n == 0) return 0;
  int64_t distinct = 0;
  simd([=, &distinct](auto) {
    K low = keys[0], high = keys[0], varying = 0;
    for (int64_t i = 0; i < n; ++i) {
      low = lesser(low, keys[i]);
      high = greater(high, keys[i]);
      varying |= keys[i] ^ keys[0];
    }
    int shift = 0;
    const auto top = [&](K key) { return key >> shift >> 6; };
    while (top(high) - top(low) >= n) shift += 6;
    int32_t nodes = int32_t(top(high) - top(low)) + 1;
    for (int64_t i = 0; i < n; ++i) ranks[i] = int32_t(top(keys[i]) - top(low));
    for (;; shift = greater(bit_width(varying) - 6, 0)) {
      const auto digit = [=](int64_t i) { return keys[i] >> shift & 63; };
      std::fill_n(words, nodes, 0);
      // Four streams, since neighbours share a word and would wait for each other.
      const int64_t quarter = n / 4;
      for (int64_t i = 0; i < quarter; ++i) {
        for (const int64_t at : {i, i + quarter, i + 2 * quarter, i + 3 * quarter}) {
          words[ranks[at]] |= uint64_t(1) << digit(at);
        }
      }
      for (int64_t i = 4 * quarter; i < n; ++i) words[ranks[i]] |= uint64_t(1) << digit(i);
      int32_t count = 0;
#pragma GCC unroll 4
      for (int32_t node = 0; node < nodes; ++node) {
        before[node] = count;
        count += __builtin_popcountll(words[node]);
      }
#pragma GCC unroll 4
      for (int64_t i = 0; i < n; ++i) {
        ranks[i] = before[ranks[i]] - 1 + __builtin_popcountll(words[ranks[i]] << (63 - digit(i)));
      }
      nodes = count;
      varying &= (K(1) << shift) - 1;
      if (!varying) break;
    }
    distinct = nodes;
  });
  return distinct;
}

}  // namespace vx::cpu::maps
