// Plain loops in place of the AVX-512, VNNI and AMX intrinsics, after the definitions in Intel's
// manual. With them a processor that has only AVX2 runs the kernels of the later sets.
#pragma once

#include <immintrin.h>
#include <unistd.h>
#include <voxelops/core/errors.h>
#include <voxelops/core/half.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <string>

// A processor and a Linux that have AMX, and a count of the requests to use it.
namespace model {
inline int tile_requests = 0;
inline const bool refuses_tiles = getenv("REFUSE_TILES");

inline long arch_prctl(long, uint64_t* supported) { return *supported = 1 << 18, 0; }
inline long arch_prctl(long, long) { return ++tile_requests, refuses_tiles ? -1 : 0; }
}  // namespace model

#define asm(...) a = b = c = d = ~0u  // every bit of `cpuid`
#define syscall(number, ...) model::arch_prctl(__VA_ARGS__)
#define target(...) target("avx2,fma,f16c,bmi,bmi2,popcnt")
#include <voxelops/cpu/isa.h>
#undef asm
#undef target
#undef syscall
#undef VX_AVX2_WITH
#define VX_AVX2_WITH(more) __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt")))
#define VX_PINNED(sum) (sum)

namespace model {

struct Register {
  unsigned char bytes[64];

  template <class T>
  T get(int lane) const {
    T value;
    memcpy(&value, bytes + lane * sizeof(T), sizeof(T));
    return value;
  }
  int32_t operator[](int lane) const { return get<int32_t>(lane); }
  explicit operator __m512() const { return get<__m512>(0); }
};

template <class T, class F>
Register each_lane(const F& value) {
  Register result;
  for (int lane = 0; lane < int(64 / sizeof(T)); ++lane) {
    const T made = value(lane);
    memcpy(result.bytes + lane * sizeof(T), &made, sizeof(T));
  }
  return result;
}

inline Register load(const void* from, int bytes = 64) {
  Register result{};
  memcpy(result.bytes, from, bytes);
  return result;
}

inline void store(void* to, const Register& value, int bytes = 64) {
  memcpy(to, value.bytes, bytes);
}

template <class T>
Register broadcast(T value) {
  return each_lane<T>([&](int) { return value; });
}

template <class T>
Register add(const Register& a, const Register& b) {
  return each_lane<T>([&](int i) { return a.get<T>(i) + b.get<T>(i); });
}

// Only vectors of integers are added this way.
inline Register operator+(const Register& a, const Register& b) { return add<uint32_t>(a, b); }

template <class T>
Register fused(const Register& a, const Register& b, const Register& c) {
  return each_lane<T>([&](int i) { return std::fma(a.get<T>(i), b.get<T>(i), c.get<T>(i)); });
}

// Each 32-bit lane of `sum` gains the products of the narrow elements in that lane.
template <class Sum, class A, class B>
Register dot(const Register& sum, const Register& a, const Register& b) {
  return each_lane<Sum>([&](int i) {
    constexpr int kCount = 4 / sizeof(A);
    Sum total = sum.get<Sum>(i);
    for (int j = kCount * i; j < kCount * (i + 1); ++j)
      total += Sum(a.get<A>(j)) * Sum(b.get<B>(j));
    return total;
  });
}

template <class Whole, class Part>
Whole inserted(Whole whole, const Part& part, int place) {
  memcpy(reinterpret_cast<char*>(&whole) + place * sizeof(part), &part, sizeof(part));
  return whole;
}

// In each 128 bits, two floats of `a` and then two of `b`.
inline __m512 shuffle(const __m512& a, const __m512& b, int choice) {
  return __m512(each_lane<float>(
      [&](int i) { return (i % 4 < 2 ? a : b)[i / 4 * 4 + (choice >> 2 * (i % 4) & 3)]; }));
}

// In each 128 bits, four 16-bit elements of `a` and of `b` in turns.
template <int First>
Register unpack(const Register& a, const Register& b) {
  return each_lane<uint16_t>(
      [&](int i) { return (i % 2 ? b : a).get<uint16_t>(i / 8 * 8 + First + i % 8 / 2); });
}

inline Register permute(const Register& places, const Register& a) {
  return each_lane<uint16_t>([&](int i) { return a.get<uint16_t>(places.get<uint16_t>(i) % 32); });
}

inline Register highest_first(std::initializer_list<uint16_t> values) {
  return each_lane<uint16_t>([&](int i) { return values.begin()[31 - i]; });
}

inline Register lowest_first(std::initializer_list<int32_t> values) {
  return each_lane<int32_t>([&](int i) { return values.begin()[i]; });
}

inline Register subtract(const Register& a, const Register& b) {
  return each_lane<uint32_t>([&](int i) { return a.get<uint32_t>(i) - b.get<uint32_t>(i); });
}

inline Register permute_two(const Register& a, const Register& places, const Register& b) {
  return each_lane<int32_t>([&](int i) { return (places[i] & 16 ? b : a)[places[i] & 15]; });
}

inline Register blend(unsigned mask, const Register& a, const Register& b) {
  return each_lane<int32_t>([&](int i) { return (mask >> i & 1 ? b : a)[i]; });
}

template <class Holds>
unsigned compare(const Register& a, const Register& b) {
  unsigned mask = 0;
  for (int i = 0; i < 16; ++i) mask |= unsigned(Holds()(a[i], b[i])) << i;
  return mask;
}

template <class T>
Register compress(Register rest, unsigned mask, const Register& a) {
  for (int i = 0, count = 0; i < int(64 / sizeof(T)); ++i) {
    if (mask >> i & 1) rest = inserted(rest, a.get<T>(i), count++);
  }
  return rest;
}

// Tiles fault unless they were configured, and have the sizes that the configuration gave them.
struct Tile {
  Register rows[16];
  int height, bytes;
};
inline Tile tiles[8];

inline Tile& tile(int number) {
  if (tiles[number].height == 0) abort();
  return tiles[number];
}

inline void configure(const void* address) {
  const Register settings = load(address);
  if (settings.bytes[0] != 1 || tile_requests != 1 || refuses_tiles) abort();
  for (int t = 0; t < 8; ++t)
    tiles[t] = {{}, settings.bytes[48 + t], settings.get<uint16_t>(8 + t)};
}

inline void release() { std::fill_n(tiles, 8, Tile{}); }
inline void zero(Tile& to) { std::fill_n(to.rows, 16, Register{}); }

inline void load_tile(Tile& to, const void* from, int64_t stride) {
  for (int r = 0; r < to.height; ++r) to.rows[r] = load((const char*)from + r * stride, to.bytes);
}

inline void store_tile(const Tile& from, void* to, int64_t stride) {
  for (int r = 0; r < from.height; ++r) store((char*)to + r * stride, from.rows[r], from.bytes);
}

template <class Sum, class T>
void multiply(Tile& sums, const Tile& a, const Tile& b) {
  if (sums.height != a.height || a.bytes != 4 * b.height || sums.bytes != b.bytes) abort();
  for (int m = 0; m < sums.height; ++m) {
    for (int k = 0; k < b.height; ++k) {
      const Register word = broadcast(a.rows[m].get<uint32_t>(k));
      sums.rows[m] = dot<Sum, T, T>(sums.rows[m], word, b.rows[k]);
    }
  }
}

VX_AVX2 inline __m256i byte_dot(__m256i sum, __m256i a, __m256i b) {
  store(&sum, dot<int32_t, uint8_t, int8_t>(load(&sum, 32), load(&a, 32), load(&b, 32)), 32);
  return sum;
}

}  // namespace model

#define __m512bh model::Register
#define __m512i model::Register
#define __v16si model::Register
#define _mm512_loadu_ps model::load
#define _mm512_loadu_pd model::load
#define _mm512_loadu_si512 model::load
#define _mm512_storeu_ps model::store
#define _mm512_storeu_pd model::store
#define _mm512_storeu_si512 model::store
#define _mm512_set1_ps model::broadcast<float>
#define _mm512_set1_pd model::broadcast<double>
#define _mm512_set1_epi32 model::broadcast<int32_t>
#define _mm512_add_ps model::add<float>
#define _mm512_add_pd model::add<double>
#define _mm512_fmadd_ps model::fused<float>
#define _mm512_fmadd_pd model::fused<double>
#define _mm512_madd_epi16(a, b) model::dot<int32_t, int16_t, int16_t>({}, a, b)
#define _mm512_dpbusd_epi32 model::dot<int32_t, uint8_t, int8_t>
#define _mm512_dpbf16_ps model::dot<float, vx::BFloat16, vx::BFloat16>
#define _mm256_dpbusd_avx_epi32 model::byte_dot

#undef _mm512_insertf32x4
#undef _mm512_inserti32x4
#undef _mm512_inserti32x8
#undef _mm512_shuffle_ps
#define _mm512_castps128_ps512(low) model::inserted(__m512{}, low, 0)
#define _mm512_castsi128_si512(low) model::inserted(model::Register{}, low, 0)
#define _mm512_castsi256_si512(low) model::inserted(model::Register{}, low, 0)
#define _mm512_insertf32x4 model::inserted
#define _mm512_inserti32x4 model::inserted
#define _mm512_inserti32x8 model::inserted
#define _mm512_shuffle_ps model::shuffle
#define _mm512_unpacklo_epi16 model::unpack<0>
#define _mm512_unpackhi_epi16 model::unpack<4>
#define _mm512_permutexvar_epi16 model::permute
#define _mm512_set_epi16(...) model::highest_first({__VA_ARGS__})

#undef _mm512_setr_epi32
#undef _mm512_cmplt_epi32_mask
#undef _mm512_mask_blend_epi32
#define _mm512_setzero_si512() model::Register()
#define _mm512_setr_epi32(...) model::lowest_first({__VA_ARGS__})
#define _mm512_set1_epi64 model::broadcast<uint64_t>
#define _mm512_add_epi32 model::add<uint32_t>
#define _mm512_add_epi64 model::add<uint64_t>
#define _mm512_sub_epi32 model::subtract
#define _mm512_mask_add_epi32(rest, mask, a, b) model::blend(mask, rest, model::add<uint32_t>(a, b))
#define _mm512_mask_sub_epi32(rest, mask, a, b) model::blend(mask, rest, model::subtract(a, b))
#define _mm512_mask_blend_epi32 model::blend
#define _mm512_cmplt_epi32_mask model::compare<std::less<>>
#define _mm512_cmpeq_epi32_mask model::compare<std::equal_to<>>
#define _mm512_movepi32_mask(a) model::compare<std::less<>>(a, {})
#define _mm512_permutex2var_epi32 model::permute_two
#define _mm512_mask_compress_epi32 model::compress<uint32_t>
#define _mm512_mask_compress_epi64 model::compress<uint64_t>

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbf16ps
#undef _tile_dpbssd
#define _tile_loadconfig model::configure
#define _tile_release model::release
#define _tile_zero(t) model::zero(model::tile(t))
#define _tile_loadd(t, from, stride) model::load_tile(model::tile(t), from, stride)
#define _tile_stored(t, to, stride) model::store_tile(model::tile(t), to, stride)
#define _tile_dpbf16ps(c, a, b) \
  model::multiply<float, vx::BFloat16>(model::tile(c), model::tile(a), model::tile(b))
#define _tile_dpbssd(c, a, b) \
  model::multiply<int32_t, int8_t>(model::tile(c), model::tile(a), model::tile(b))
