// Runs the generated CPU kernels without Python, for an emulator: every instruction set that the
// processor reports must match plain loops. Small whole numbers keep every sum exact.
#ifdef MODEL_BF16
// For a processor with AVX-512 but not its BF16 part: that one instruction, from its definition.
#include <immintrin.h>
#define _mm512_dpbf16_ps(sum, a, b)                                          \
  (sum + __m512(__v16su(a) & 0xffff0000) * __m512(__v16su(b) & 0xffff0000) + \
   __m512(__v16su(a) << 16) * __m512(__v16su(b) << 16))
#endif

#include <vx/convolution/Kernels.h>
#include <vx/maps/Kernels.h>

#include <cstdio>
#include <deque>
#include <map>
#include <random>

using namespace vx;

struct HeapContext final : Context {
  std::deque<std::vector<char>> blocks;
  void* allocate(int64_t bytes) override { return blocks.emplace_back(bytes).data(); }
};

template <class T>
View<T> matrix(T* data, int64_t rows, int64_t columns = 1) {
  return {data, {rows, columns, 1, 1, 1}};
}

template <class T>
bool convolution_matches(int64_t cin, int64_t cout) {
  constexpr int64_t kVolume = 3, kLength = 900;
  HeapContext ctx;
  std::minstd_rand random;
  const auto values = [&](int64_t count) {
    std::vector<T> result(count);
    for (T& value : result) value = T(float(random() % 7) - 3);
    return result;
  };
  std::map<int32_t, int32_t> row_at;
  std::vector<int32_t> coords;
  while (row_at.size() < 400) {
    const int32_t x = random() % kLength;
    if (row_at.emplace(x, row_at.size()).second) coords.insert(coords.end(), {0, x});
  }
  const int64_t n = row_at.size();
  const std::vector<T> in = values(n * cin), grad = values(n * cout);
  const std::vector<T> weight = values(kVolume * cin * cout);

  std::vector<T> out(n * cout), slope(weight.size());
  std::vector<float> expected_out(out.size()), expected_slope(slope.size());
  for (const auto& [x, m] : row_at) {
    for (int64_t k = 0; k < kVolume; ++k) {
      const auto source = row_at.find(x + k - 1);
      for (int64_t j = 0; source != row_at.end() && j < cin * cout; ++j) {
        const float value = float(in[source->second * cin + j / cout]);
        expected_out[m * cout + j % cout] += value * float(weight[k * cin * cout + j]);
        expected_slope[k * cin * cout + j] += value * float(grad[m * cout + j % cout]);
      }
    }
  }

  std::vector<int32_t> keys(n), links(n * kVolume);
  maps::Kernels::submanifold_table<int32_t, 1>(
      ctx, matrix<const int32_t>(coords.data(), n, 2), {{1, kLength}, 2}, {{0, 10}, 2},
      {{kVolume}, 1}, {{1}, 1}, false, matrix(keys.data(), n), matrix(links.data(), n, kVolume));
  using Conv = convolution::Kernels;
  const auto table = matrix<const int32_t>(links.data(), n, kVolume);
  std::vector<int64_t> words(Conv::plan_size(ctx, table, n));
  Conv::make_plan(ctx, table, n, matrix(words.data(), words.size()));
  const auto plan = matrix<const int64_t>(words.data(), words.size());
  const Ints shape{{kVolume, 1, cin, cout}, 4}, strides{{cin * cout, 0, cout, 1}, 4};
  Conv::convolve<T>(ctx, matrix(in.data(), n, cin), matrix(weight.data(), weight.size()), shape,
                    strides, {}, table, plan, false, matrix(out.data(), n, cout));
  Conv::weight_gradient<T>(ctx, matrix(in.data(), n, cin), matrix(grad.data(), n, cout), shape,
                           table, plan, false, matrix(slope.data(), slope.size()));
  const auto rounds_to = [](T actual, float exact) { return float(actual) == float(T(exact)); };
  return std::equal(out.begin(), out.end(), expected_out.begin(), rounds_to) &&
         std::equal(slope.begin(), slope.end(), expected_slope.begin(), rounds_to);
}

int main() {
  for (const std::string& isa : supported_isas()) {
    use_isa(isa);
#ifdef MODEL_BF16
    if (active_isa == Isa::avx512) active_isa = Isa::avx512bf16;
#endif
    bool right = true;
    for (const auto& [cin, cout] :
         {std::pair{1, 3}, {7, 8}, {16, 16}, {10, 45}, {32, 32}, {6, 64}}) {
      right = right && convolution_matches<float>(cin, cout);
      right = right && convolution_matches<double>(cin, cout);
      right = right && convolution_matches<BFloat16>(cin, cout);
    }
    printf("%s %s\n", kIsaNames[int(active_isa)], right ? "ok" : "wrong");
  }
}
