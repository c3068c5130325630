// Moving a cursor forward through sorted keys, a vector at a time.
#pragma once

#include <voxelops/cpu/isa.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace vx::cpu::maps {

constexpr int kSearchStep = 8;

// How many of the next kSearchStep keys are below the target.
template <class Tag, class K>
int count_below(Tag, const K* keys, K target) {
  int count = 0;
  for (int j = 0; j < kSearchStep; ++j) count += keys[j] < target;
  return count;
}

#ifdef __x86_64__
VX_AVX2 inline int count_below(IsaTag<Isa::avx2>, const int32_t* keys, int32_t target) {
  const __m256i next = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(keys));
  const __m256i below = _mm256_cmpgt_epi32(_mm256_set1_epi32(target), next);
  return __builtin_popcount(_mm256_movemask_ps(_mm256_castsi256_ps(below)));
}

VX_AVX2 inline int count_below(IsaTag<Isa::avx2>, const int64_t* keys, int64_t target) {
  int count = 0;
  for (int j = 0; j < kSearchStep; j += 4) {
    const __m256i next = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(keys + j));
    const __m256i below = _mm256_cmpgt_epi64(_mm256_set1_epi64x(target), next);
    count += __builtin_popcount(_mm256_movemask_pd(_mm256_castsi256_pd(below)));
  }
  return count;
}

template <class K>
VX_AVX2 int count_below(IsaTag<Isa::avx512>, const K* keys, K target) {
  return count_below(IsaTag<Isa::avx2>(), keys, target);
}
#endif

// The first position from `at` on whose key is not below the target. The keys end with
// kSearchStep entries that are above every target.
template <class Tag, class K>
int64_t advance(Tag isa, const K* keys, int64_t at, K target) {
  int count;
  do {
    at += count = count_below(isa, keys + at, target);
  } while (__builtin_expect(count == kSearchStep, 0));
  return at;
}

}  // namespace vx::cpu::maps
