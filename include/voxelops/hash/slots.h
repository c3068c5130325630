// The index of a hash table whose keys lie in a dense array, in order of first insertion.
#pragma once

#include <voxelops/core/keys.h>

namespace vx {

// 2^bits slots with linear probing, at most half of them used. A slot's low bits hold an entry's
// number. The rest hold hash bits, so a probe seldom has to look at another key.
struct Slots {
  // No entry has the top bit of its field set, so no key value has to be reserved.
  static constexpr uint32_t kEmpty = UINT32_MAX;
  uint32_t* words;
  int bits;
  uint32_t last;

  Slots(const int32_t* data, int64_t count)
      : words(reinterpret_cast<uint32_t*>(const_cast<int32_t*>(data))),
        bits(bit_width(count - 1)),
        last(uint32_t(count - 1)) {}

  VX_FN uint32_t home(uint32_t hash) const { return hash >> (32 - bits); }
  VX_FN uint32_t next(uint32_t slot) const { return (slot + 1) & last; }
  VX_FN uint32_t word(uint32_t hash, int64_t entry) const {
    return uint32_t(uint64_t(hash) << bits) | uint32_t(entry);
  }
  // -1 for an empty slot, and otherwise below the capacity, whatever the word.
  VX_FN int32_t entry(uint32_t word) const {
    return word == kEmpty ? -1 : int32_t(word & last >> 1);
  }
  VX_FN bool may_hold(uint32_t seen, uint32_t hash) const { return (seen ^ word(hash, 0)) <= last; }

  // The first slot from `slot` on that is empty or has this hash's bits. Like every search, it ends
  // after one lap, since a caller may hand in slots of which none is empty.
  VX_FN uint32_t candidate(uint32_t slot, uint32_t hash) const {
    for (uint32_t left = last; left && words[slot] != kEmpty && !may_hold(words[slot], hash);
         --left) {
      slot = next(slot);
    }
    return slot;
  }

  // The first slot from `slot` on that is empty or holds this key.
  template <class K>
  VX_FN uint32_t find(uint32_t slot, uint32_t hash, K key, const K* keys) const {
    for (uint32_t left = last; left; --left, slot = next(slot)) {
      const uint32_t seen = words[slot];
      if (seen == kEmpty || (may_hold(seen, hash) && keys[entry(seen)] == key)) break;
    }
    return slot;
  }

#ifdef VX_CUDA
  // Gives a free slot to an entry whose key no other has.
  __device__ void occupy(uint32_t hash, int64_t entry) const {
    uint32_t slot = home(hash);
    for (uint32_t left = last; left; --left, slot = next(slot)) {
      if (atomicCAS(words + slot, UINT32_MAX, word(hash, entry)) == kEmpty) return;
    }
  }
#endif
};

template <class K, class V>
struct Table {
  Slots slots;
  K* keys;
  V* values;
};

}  // namespace vx
