// What a frozen convolution does with each sum before it is stored. No step is fused with another,
// so equal sums give equal bits on every device.
#pragma once

#include <voxelops/core/context.h>
#include <voxelops/core/half.h>

namespace vx {

// Sums of this many products of int8 values fit int32.
constexpr int64_t kMaxInt8Products = (1 << 17) - 1;

// The one rounding rule: the nearest integer from -127 to 127, ties to even, and 0 for NaN.
VX_FN int8_t to_int8(float value) {
  const float bounded = lesser(greater(value == value ? value : 0.f, -127.f), 127.f);
  // The addition rounds, and leaves the integer in the low bits.
  return int8_t(bit_cast<int32_t>(bounded + 0x1.8p23f));
}

// A value as an element of a tensor. An int8 tensor counts steps of 1 / `gain`.
template <class T, class W>
VX_FN T encoded(W value, float gain) {
  if constexpr (std::is_same_v<T, int8_t>) {
    return to_int8(float(value) * gain);
  } else {
    return T(Wide<T>(value));
  }
}

template <class W, class T>
VX_FN W decoded(T element, float step) {
  if constexpr (std::is_same_v<T, int8_t>) {
    return W(float(element) * step);
  } else {
    return W(Wide<T>(element));
  }
}

// Calls `body` with a value of the type that `dtype` names, which is float or int8.
template <class F>
VX_FN void with_element(DType dtype, const F& body) {
  if (dtype == DType::int8) return body(int8_t());
  if (dtype == DType::float32) return body(float());
  if (dtype == DType::float16) return body(Half());
  if (dtype == DType::bfloat16) return body(BFloat16());
  body(double());
}

// Leaky ReLU, then a clamp. NaN passes through.
template <class W>
struct Activation {
  W slope, low, high;

  VX_FN W operator()(W value) const {
    return lesser(greater(value * (value < 0 ? slope : W(1)), low), high);
  }
};

// out = activation(sum * scale + bias + residual), where `out` and `residual` are [rows, channels].
template <class W>
struct Epilogue {
  int64_t channels;
  const W *scale, *bias;
  Activation<W> activation;
  const void* residual;  // or null
  DType residual_dtype;
  float residual_step;
  void* out;
  DType out_dtype;
  float out_gain;

  VX_FN W affine(W sum, int64_t channel) const { return sum * scale[channel] + bias[channel]; }

  // Finishes and stores one element. An int32 sum is converted to float first.
  VX_FN void operator()(W sum, int64_t row, int64_t channel) const {
    const int64_t at = row * channels + channel;
    W value = affine(sum, channel);
    if (residual) {
      with_element(residual_dtype, [&](auto element) {
        value += decoded<W>(static_cast<const decltype(element)*>(residual)[at], residual_step);
      });
    }
    with_element(out_dtype, [&](auto element) {
      using T = decltype(element);
      static_cast<T*>(out)[at] = encoded<T>(activation(value), out_gain);
    });
  }
};

// Stores the sums as they are. The caller supplies any scale and bias.
template <class T>
Epilogue<Wide<T>> plain_epilogue(Out<T> out) {
  constexpr Wide<T> kInfinity = std::numeric_limits<Wide<T>>::infinity();
  constexpr DType kDType = std::is_same_v<T, double>  ? DType::float64
                           : std::is_same_v<T, float> ? DType::float32
                           : std::is_same_v<T, Half>  ? DType::float16
                                                      : DType::bfloat16;
  return {out.dim(1), nullptr, nullptr, {1, -kInfinity, kInfinity}, nullptr, kDType, 1,
          out.data,   kDType,  1};
}

}  // namespace vx
