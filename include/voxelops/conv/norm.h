// A convolution in training with the batch normalisation, residual sum and activation after it.
#pragma once

#include <voxelops/conv/matrices.h>
#include <voxelops/core/device.h>
#include <vx/conv/norm_kernels.h>

namespace vx::VX_DEVICE::conv {

// In `forward.h`, which is another unit.
template <class T>
void convolve_any(Context& ctx, const Convolution<T>& conv);

// Calls `finish(channel, totals)` with the sum of `term(band, channel)`, added in a fixed order.
template <class Term, class Finish>
void add_bands(Context& ctx, int64_t bands, int64_t channels, Term term, Finish finish) {
#ifdef VX_CUDA
  AddBands::launch(ctx, channels, bands, term, finish);
#else
  Totals* totals = ctx.scratch<Totals>(channels);
  std::fill_n(totals, channels, Totals{});
  simd([=](auto) {
    for (int64_t band = 0; band < bands; ++band) {
      for_lanes(channels, [&](int64_t c) { totals[c] += term(band, c); });
    }
  });
  for (int64_t c = 0; c < channels; ++c) finish(c, totals[c]);
#endif
}

// For a convolution whose kernel has no epilogue that could gather them.
template <class T>
void measure_rows(Context& ctx, Out<T> values, Moments<Wide<T>>& moments) {
  using W = Wide<T>;
  const int64_t rows = values.dim(0), channels = values.dim(1);
  moments.allocate(ctx, rows, kBandRows, channels);
  W *means = moments.means, *squares = moments.squares;
  for_each(
      ctx, ceil_div(rows, kBandRows) * channels,
      VX_LAMBDA(int64_t i) {
        const int64_t top = i / channels * kBandRows,
                      count = lesser(int64_t(kBandRows), rows - top);
        const T* column = values + top * channels + i % channels;
        W mean = 0, square = 0;
        for (int64_t r = 0; r < count; ++r) mean += W(column[r * channels]) - W(*column);
        mean = W(*column) + mean / W(count);
        for (int64_t r = 0; r < count; ++r) {
          const W centred = W(column[r * channels]) - mean;
          square += centred * centred;
        }
        means[i] = mean, squares[i] = square;
      },
      256);
}

// The layer's own tensors, all of one dtype. Any of them may be null.
struct NormLayer {
  const void *weight, *bias;
  void *running_mean, *running_var;
  DType dtype;
  double momentum, eps;

  VX_FN double read(const void* values, int64_t channel, double absent) const {
    if (!values) return absent;
    with_element(dtype, [&](auto element) {
      absent = decoded<double>(static_cast<const decltype(element)*>(values)[channel], 1);
    });
    return absent;
  }

  VX_FN void track(void* running, int64_t channel, double value) const {
    if (!running) return;
    const double moved = (1 - momentum) * read(running, channel, 0) + momentum * value;
    with_element(dtype, [&](auto element) {
      using N = decltype(element);
      static_cast<N*>(running)[channel] = encoded<N>(moved, 1);
    });
  }
};

// Merges the bands about the first one's mean, so that a large mean cancels nothing.
template <class W>
void merge_moments(Context& ctx, Moments<W> moments, int64_t rows, int64_t channels,
                   NormLayer layer, Statistics<W> statistics) {
  const auto term = VX_LAMBDA(int64_t band, int64_t c)->Totals {
    const double count = double(lesser(moments.height, rows - band * moments.height));
    const double apart = double(moments.means[band * channels + c]) - double(moments.means[c]);
    return {count * apart, double(moments.squares[band * channels + c]) + count * apart * apart};
  };
  const auto finish = VX_LAMBDA(int64_t c, Totals totals) {
    const double apart = totals.first / double(rows), mean = double(moments.means[c]) + apart;
    const double squares = greater(totals.second - totals.first * apart, 0.);
    const double inverse = 1 / std::sqrt(squares / double(rows) + layer.eps);
    statistics.mean[c] = W(mean), statistics.inverse_deviation[c] = W(inverse);
    statistics.scale[c] = W(inverse * layer.read(layer.weight, c, 1));
    statistics.shift[c] = W(layer.read(layer.bias, c, 0));
    layer.track(layer.running_mean, c, mean);
    layer.track(layer.running_var, c, squares / double(rows - 1));
  };
  add_bands(ctx, ceil_div(rows, moments.height), channels, term, finish);
}

template <class Op>
void validate_statistics(const Op& op) {
  if ((op.dtype_W == DType::float64) != (op.dtype_T == DType::float64)) {
    fail(Fault::type, "statistics must be float64 with float64 features, and otherwise float32");
  }
}

template <class T, class Op>
void normalize_rows(Context& ctx, const Op& op, const T* sums, Statistics<Wide<T>> statistics,
                    T* out, uint8_t* signs) {
  const T* residual = op.residual;
  widest<Normalize, T>(op.channels, sums, statistics.mean, residual, out, signs)(
      ctx, ceil_div(op.m, 8), op.channels, op.m, sums, statistics, residual, Wide<T>(op.slope), out,
      signs);
}

template <class T, class N, class W>
void validate(const NormalizedConvOp<T, N, W>& op) {
  validate_matrices(op, op.weight.numel());
  validate_statistics(op);
  require(op.m > 1, "batch statistics need at least 2 rows, got ", op.m);
  require(op.tracked == 0 || op.tracked == op.channels, "running_mean must have 0 or ", op.channels,
          " entries, got ", op.tracked);
}

template <class T, class N, class W>
void normalized_conv(Context& ctx, const NormalizedConvOp<T, N, W>& op) {
  const Out<T> out = op.out(ctx), sums = op.sums(ctx);
  uint8_t* signs = op.signs(ctx);
  Moments<Wide<T>> moments;
  convolve_any<T>(
      ctx, {op.features, op.weight, op.bias, Matrices(op), op.table, op.tf32, sums, &moments});
  if (!moments.height) measure_rows(ctx, sums, moments);
  const Statistics<Wide<T>> statistics(op.statistics);
  const NormLayer layer{op.norm_weight, op.norm_bias, op.running_mean, op.running_var,
                        op.dtype_N,     op.momentum,  op.eps};
  merge_moments(ctx, moments, op.m, op.channels, layer, statistics);
  normalize_rows<T>(ctx, op, sums, statistics, out, signs);
}

template <class T, class W>
void validate(const NormalizeOp<T, W>& op) {
  validate_statistics(op);
}

template <class T, class W>
void normalize(Context& ctx, const NormalizeOp<T, W>& op) {
  const Statistics<Wide<T>> statistics(bit_cast<View<char>>(op.statistics));
  normalize_rows<T>(ctx, op, op.sums, statistics, op.out(ctx), nullptr);
}

template <class T, class W>
void validate(const NormalizeGradientOp<T, W>& op) {
  validate_statistics(op);
}

template <class T, class S>
void normalize_gradient(Context& ctx, const NormalizeGradientOp<T, S>& op) {
  using W = Wide<T>;
  const int64_t rows = op.m, channels = op.channels, bands = ceil_div(rows, kBandRows);
  const Statistics<W> statistics(bit_cast<View<char>>(op.statistics));
  const T *grad = op.grad, *sums = op.sums;
  const uint8_t* signs = op.signs;
  T *sums_grad = op.sums_grad(ctx), *residual_grad = op.residual_grad(ctx);
  W* weight_grad = reinterpret_cast<W*>(op.weight_grad(ctx).data);
  W* bias_grad = reinterpret_cast<W*>(op.bias_grad(ctx).data);
  W *offsets = ctx.scratch<W>(2 * (bands + 1) * channels), *tilts = offsets + channels;
  W *plain = tilts + channels, *weighted = plain + bands * channels;

  widest<NormalizeSums, T>(channels, grad, sums, signs, statistics.mean)(
      ctx, bands, channels, rows, grad, sums, signs, statistics, W(op.slope), plain, weighted);
  const auto term = VX_LAMBDA(int64_t band, int64_t c)->Totals {
    return {plain[band * channels + c], weighted[band * channels + c]};
  };
  const auto finish = VX_LAMBDA(int64_t c, Totals totals) {
    const double inverse = statistics.inverse_deviation[c];
    bias_grad[c] = W(totals.first), weight_grad[c] = W(totals.second * inverse);
    offsets[c] = W(totals.first / double(rows));
    tilts[c] = W(totals.second * inverse * inverse / double(rows));
  };
  add_bands(ctx, bands, channels, term, finish);
  widest<NormalizeGradient, T>(channels, grad, sums, signs, statistics.mean)(
      ctx, ceil_div(rows, 8), channels, rows, grad, sums, signs, statistics, W(op.slope), offsets,
      tilts, sums_grad, residual_grad);
}

}  // namespace vx::VX_DEVICE::conv
