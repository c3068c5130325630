// A hash set of keys that lives for one op. Races decide which slot a key gets, and nothing else.
#pragma once

#include <voxelops/core/keys.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda {

// Scratch that one memset fills with ones, handed out in pieces, the widest type first.
class Blank {
 public:
  Blank(Context& ctx, int64_t bytes) : next_(ctx.scratch<char>(bytes)) {
    fill_bytes(ctx, next_, 0xff, bytes);
  }

  template <class T>
  T* take(int64_t count) {
    T* piece = reinterpret_cast<T*>(next_);
    next_ += count * sizeof(T);
    return piece;
  }

 private:
  char* next_;
};

// Linear probing over slots of which at most half are used. Keys are not negative.
template <class K>
struct KeySet {
  using Word = std::conditional_t<sizeof(K) == 4, unsigned, unsigned long long>;
  static constexpr uint32_t kNone = UINT32_MAX;
  static constexpr Word kEmpty = Word(-1);
  struct Claim {
    uint32_t slot;
    bool fresh;
  };

  uint32_t slots;
  Word* words;

  static int64_t slots_for(int64_t keys) { return 2 * keys + 2; }
  static int64_t bytes(int64_t keys) { return slots_for(keys) * sizeof(Word); }

  KeySet(Blank& blank, int64_t keys)
      : slots(uint32_t(slots_for(keys))), words(blank.take<Word>(slots)) {}

  __device__ K operator[](uint32_t slot) const { return K(words[slot]); }
  __device__ uint32_t next(uint32_t slot) const { return slot + 1 == slots ? 0 : slot + 1; }

  // Of all threads that bring one key, exactly one finds it `fresh`.
  __device__ Claim claim(K key) const {
    for (uint32_t slot = home_slot(hash_key(key), slots);; slot = next(slot)) {
      const Word seen = atomicCAS(words + slot, Word(kEmpty), Word(key));
      if (seen == kEmpty || seen == Word(key)) return {slot, seen == kEmpty};
    }
  }

  // The key's slot or kNone, in a later launch than the claims.
  __device__ uint32_t find(K key) const {
    for (uint32_t slot = home_slot(hash_key(key), slots);; slot = next(slot)) {
      const Word seen = words[slot];
      if (seen == Word(key)) return slot;
      if (seen == kEmpty) return kNone;
    }
  }
};

}  // namespace vx::cuda
