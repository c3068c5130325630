// The epilogue on CUDA, where a thread holds the sums of a few neighbouring channels.
#pragma once

#include <voxelops/conv/epilogue.h>
#include <voxelops/conv/gemm.h>

namespace vx::cuda::conv {

// Neighbouring channels of one row. They move as a whole where all N exist and are aligned.
template <class T, int N>
struct alignas(lesser<size_t>(N * sizeof(T), 16)) Run {
  T values[N];

  __device__ static bool whole(const T* at, int count) {
    return count == N && reinterpret_cast<uintptr_t>(at) % alignof(Run) == 0;
  }

  __device__ static Run load(const T* from, int count) {
    if (whole(from, count)) return *reinterpret_cast<const Run*>(from);
    Run run;
    VX_UNROLL
    for (int i = 0; i < N; ++i) run.values[i] = from[i < count ? i : 0];
    return run;
  }

  __device__ void store(T* to, int count) const {
    if (whole(to, count)) {
      *reinterpret_cast<Run*>(to) = *this;
      return;
    }
    VX_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) to[i] = values[i];
    }
  }
};

// Training and frozen layers share it, and so their kernels. Operands are of type T.
template <class T>
struct Finish {
  using W = Wide<T>;
  Epilogue<W> epilogue;
  const T* bias;  // or null; it serves an epilogue that has no scale

  // Stores the first `count` sums, which begin at element `at` of the result.
  template <int N>
  __device__ void operator()(Run<gemm::Sum<T>, N> sums, int64_t at, int64_t channel,
                             int count) const {
    const Epilogue<W>& e = epilogue;
    W values[N];
    VX_UNROLL
    for (int i = 0; i < N; ++i) values[i] = W(sums.values[i]);
    const auto add = [&](const auto* from, float step) {
      const auto added = Run<std::decay_t<decltype(*from)>, N>::load(from, count);
      VX_UNROLL
      for (int i = 0; i < N; ++i) values[i] += decoded<W>(added.values[i], step);
    };
    if (e.is_affine()) {
      VX_UNROLL
      for (int i = 0; i < N; ++i) values[i] = e.affine(values[i], channel + (i < count ? i : 0));
    } else if (bias) {
      add(bias + channel, 1);
    }
    if (e.residual) {
      with_stored(e.residual_dtype, [&](auto element) {
        add(static_cast<const decltype(element)*>(e.residual) + at, e.residual_step());
      });
    }
    with_stored(e.out_dtype, [&](auto element) {
      using Element = decltype(element);
      Run<Element, N> result;
      VX_UNROLL
      for (int i = 0; i < N; ++i) {
        result.values[i] = encoded<Element>(e.activation(values[i]), e.gain());
      }
      result.store(static_cast<Element*>(e.out) + at, count);
    });
  }

 private:
  // Only int8 layers read and write other types than their own.
  template <class F>
  __device__ static void with_stored(DType dtype, const F& body) {
    if constexpr (std::is_same_v<T, int8_t>) {
      with_element(dtype, body);
    } else {
      body(T());
    }
  }
};

}  // namespace vx::cuda::conv
