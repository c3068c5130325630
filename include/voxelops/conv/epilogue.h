// What a frozen convolution does with each sum before it is stored. No step is fused with another,
// so equal sums give equal bits on every device.
#pragma once

#include <voxelops/core/context.h>
#include <voxelops/core/half.h>

namespace vx {

// Sums of this many products of int8 values fit int32.
constexpr int64_t kMaxInt8Products = (1 << 17) - 1;

// The one int8 value that is no number.
constexpr int8_t kInt8NaN = -128;

// The one rounding rule: the nearest integer from -127 to 127, ties to even. NaN stays NaN.
VX_FN int8_t to_int8(float value) {
  const float bounded = value == value ? lesser(greater(value, -127.f), 127.f) : float(kInt8NaN);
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
    return W(float(element) * (element == kInt8NaN ? NAN : step));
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

template <class W>
struct Affine {
  W scale, bias;
};

// The layers' own tensors, from which each channel's `Affine` follows. Any of them may be null.
template <class W>
struct Fold {
  const void* bias;
  DType bias_dtype;
  const void *mean, *variance, *norm_weight, *norm_bias;
  DType norm_dtype;
  W eps;
  const float *weight_steps, *input_step;

  VX_FN Affine<W> operator()(int64_t channel) const {
    const auto read = [&](const void* values, auto element) {
      return decoded<W>(static_cast<const decltype(element)*>(values)[channel], 1);
    };
    Affine<W> affine{1, 0};
    if (bias) with_element(bias_dtype, [&](auto element) { affine.bias = read(bias, element); });
    if (mean) {
      // With no branch between the loads, a card waits for all four at once.
      W center, spread, gain, shift;
      with_element(norm_dtype, [&](auto element) {
        center = read(mean, element), spread = read(variance, element);
        gain = read(norm_weight ? norm_weight : mean, element);
        shift = read(norm_bias ? norm_bias : mean, element);
      });
      affine.scale = (norm_weight ? gain : 1) / std::sqrt(spread + eps);
      affine.bias = (affine.bias - center) * affine.scale + (norm_bias ? shift : 0);
    }
    if (weight_steps) affine.scale *= weight_steps[channel] * *input_step;
    return affine;
  }
};

// What one unit of an int8 tensor is worth: a number on the device, or else `given`.
struct Int8Step {
  float given = 1;
  const float* stored = nullptr;

  VX_FN float operator()() const { return stored ? *stored : given; }
};

// For a batch normalisation: each channel's mean over a band of rows, and its sum of squares about
// that mean. Both are [bands, channels], and all bands but the last have `height` rows.
template <class W>
struct Moments {
  W *means = nullptr, *squares = nullptr;
  int64_t height = 0;

  void allocate(Context& ctx, int64_t rows, int64_t band_rows, int64_t channels) {
    const int64_t size = ceil_div(rows, height = band_rows) * channels;
    means = ctx.scratch<W>(2 * size), squares = means + size;
  }
};

// out = activation(sum * scale + bias + residual), where `out` and `residual` are [rows, channels].
template <class W>
struct Epilogue {
  int64_t channels;
  const W *scale, *bias;  // or null, and then `fold` gives them
  Activation<W> activation;
  const void* residual;  // or null
  DType residual_dtype;
  void* out;
  DType out_dtype;
  Int8Step residual_step{}, out_step{};
  Fold<W> fold{};
  Moments<W> moments{};  // of `out`, if there is neither a residual nor an activation

  VX_FN bool is_affine() const { return scale || fold.bias || fold.mean || fold.weight_steps; }
  VX_FN Affine<W> affine_of(int64_t channel) const {
    return scale ? Affine<W>{scale[channel], bias[channel]} : fold(channel);
  }
  VX_FN float gain() const { return 1.f / out_step(); }

  // The CPU has always folded beforehand, so that its loops vectorise.
  VX_FN W affine(W sum, int64_t channel) const {
#ifdef VX_CUDA
    const Affine<W> folded = affine_of(channel);
    return sum * folded.scale + folded.bias;
#else
    return sum * scale[channel] + bias[channel];
#endif
  }

  // Finishes and stores one element. An int32 sum is converted to float first.
  VX_FN void operator()(W sum, int64_t row, int64_t channel) const {
    const int64_t at = row * channels + channel;
    W value = affine(sum, channel);
    if (residual) {
      with_element(residual_dtype, [&](auto element) {
        value += decoded<W>(static_cast<const decltype(element)*>(residual)[at], residual_step());
      });
    }
    with_element(out_dtype, [&](auto element) {
      using T = decltype(element);
      static_cast<T*>(out)[at] = encoded<T>(activation(value), gain());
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
  return {out.dim(1), nullptr, nullptr,  {1, -kInfinity, kInfinity},
          nullptr,    kDType,  out.data, kDType};
}

}  // namespace vx
