// The instructions that have no C++ form: asynchronous copies, matrix loads and the tensor cores.
#pragma once

#include <voxelops/cuda/runtime.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define VX_TURING 1
#else
#define VX_TURING 0
#endif

#define VX_ROLLED _Pragma("unroll 1")

namespace vx::cuda::ptx {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// The same value, which now stays in its register. ptxas would compute an address again in each
// turn of a loop to save one, but cannot see through a shuffle. The whole warp calls this.
__device__ __forceinline__ uint32_t pinned(uint32_t value) {
  return __shfl_sync(kAllLanes, value, threadIdx.x);
}

// `base` plus `index` times `stride` bytes. ptxas makes one instruction of this form, but three of
// `mad.wide`, and more of C++, which the compiler rearranges.
template <class T, class Index>
__device__ __forceinline__ const T* indexed(const T* base, Index index, Index stride) {
  static_assert(sizeof(Index) == 4);
  const T* sum;
#define VX_INDEX(type)                                                               \
  asm("{ .reg .b64 bytes; mul.wide." type " bytes, %1, %2; add.s64 %0, %3, bytes; }" \
      : "=l"(sum)                                                                    \
      : "r"(index), "r"(stride), "l"(base))
  if constexpr (std::is_signed_v<Index>) {
    VX_INDEX("s32");
  } else {
    VX_INDEX("u32");
  }
#undef VX_INDEX
  return sum;
}

// Starts to copy 16 bytes from global to shared memory, `From` and `To` bytes past these addresses.
// Unless they are `present`, it reads nothing and writes zeros.
template <int To, int From = 0>
__device__ __forceinline__ void copy_async(uint32_t to, const char* from, bool present) {
#if VX_TURING
  const uint4 chunk = present ? __ldg(reinterpret_cast<const uint4*>(from + From)) : uint4{};
  *static_cast<uint4*>(__cvta_shared_to_generic(to + To)) = chunk;
#else
  asm volatile("cp.async.cg.shared.global [%0+%3], [%1+%4], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0), "n"(To), "n"(From)
               : "memory");
#endif
}

// Closes a group of this thread's copies, which may be empty.
__device__ __forceinline__ void commit_copies() {
#if !VX_TURING
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending>
__device__ __forceinline__ void await_copies() {
#if !VX_TURING
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Clears the highest bit that is set, and returns its place.
__device__ __forceinline__ int take_top_bit(uint32_t& bits) {
  int place;
  asm("bfind.u32 %0, %1; bfe.u32 %1, %1, 0, %0;" : "=r"(place), "+r"(bits));
  return place;
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// Loads four matrices of 8 rows by 16 bytes. Lane 8i + r names row r of matrix i. Lane 4g + t gets
// word t of each row g, or if `Transposed`, the 16-bit element g of rows 2t and 2t + 1.
template <int Offset, bool Transposed>
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], uint32_t row) {
#define VX_LOAD(form)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".b16 {%0,%1,%2,%3}, [%4+%5];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])    \
               : "r"(row), "n"(Offset)                                             \
               : "memory")
  if constexpr (Transposed) {
    VX_LOAD(".trans.shared");
  } else {
    VX_LOAD(".shared");
  }
#undef VX_LOAD
}

// The nearest TF32 value. The tensor cores would cut the low bits off instead.
__device__ __forceinline__ uint32_t round_to_tf32(uint32_t word) {
#if !VX_TURING
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
  return word;
}

// Adds a x b to c: 16 rows by 8 columns, 32 bytes deep. Float means TF32, and Turing has only Half
// and int8. Lane 4g + t holds
//   a: word t of rows g and g + 8, then their word t + 4;
//   b: words t and t + 4 of column g;
//   c: columns 2t and 2t + 1 of row g, then of row g + 8.
template <class T, class Sum>
__device__ __forceinline__ void multiply(Sum (&c)[4], const uint32_t (&a)[4],
                                         const uint32_t (&b)[2]) {
#if VX_TURING
  VX_UNROLL
  for (int half = 0; half < 2; ++half) {
    if constexpr (std::is_same_v<T, Half>) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    } else {
      VX_UNROLL
      for (int low = 0; low < 2; ++low) {
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                     : "+r"(c[2 * low]), "+r"(c[2 * low + 1])
                     : "r"(a[2 * half + low]), "r"(b[half]));
      }
    }
  }
#else
#define VX_MULTIPLY(shape, types, sum)                                  \
  asm volatile("mma.sync.aligned." shape ".row.col." types              \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, Half>) {
    VX_MULTIPLY("m16n8k16", "f32.f16.f16.f32", "+f");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    VX_MULTIPLY("m16n8k16", "f32.bf16.bf16.f32", "+f");
  } else if constexpr (std::is_same_v<T, float>) {
    VX_MULTIPLY("m16n8k8", "f32.tf32.tf32.f32", "+f");
  } else {
    VX_MULTIPLY("m16n8k32", "s32.s8.s8.s32", "+r");
  }
#undef VX_MULTIPLY
#endif
}

}  // namespace vx::cuda::ptx
