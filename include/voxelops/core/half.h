// The 16-bit float types. They convert to and from float, and do no arithmetic of their own.
#pragma once

#include <voxelops/core/base.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace vx {

#ifdef __CUDACC__
using Half = __half;
using BFloat16 = __nv_bfloat16;
#else

// Both round to nearest even, as CUDA and torch do. Selects stand for branches, so loops vectorise.
struct Half {
  uint16_t bits;

  Half() = default;
  VX_FN explicit Half(float value) {
    const uint32_t word = bit_cast<uint32_t>(value), size = word & 0x7fffffff;
    // Adding 0.5 leaves a subnormal half's rounded mantissa in the low bits.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
    const uint32_t normal = (size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    const uint32_t finite = size < (113u << 23) ? subnormal : lesser(normal, 0x7c00u);
    bits = uint16_t((word >> 16 & 0x8000) | (size > 0x7f800000 ? 0x7e00 : finite));
  }
  VX_FN explicit operator float() const {
    const uint32_t size = bits & 0x7fff;
    const uint32_t rebias = size >= 0x7c00 ? 224u << 23 : 112u << 23;
    const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24f);
    return bit_cast<float>(uint32_t(bits & 0x8000) << 16 |
                           (size < 0x400 ? subnormal : (size << 13) + rebias));
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  VX_FN explicit BFloat16(float value) {
    const uint32_t word = bit_cast<uint32_t>(value);
    bits = uint16_t(value != value ? 0x7fc0 : (word + 0x7fff + ((word >> 16) & 1)) >> 16);
  }
  VX_FN explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};
#endif

// The type in which values of T are computed and summed.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

}  // namespace vx
