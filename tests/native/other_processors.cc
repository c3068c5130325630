// Runs the generated CPU kernels without Python, for an emulator: every instruction set that the
// processor reports must match plain loops. Small whole numbers keep every sum exact.
#ifdef MODEL_BF16
// For a processor with AVX-512 but not its BF16 part: that one instruction, from its definition.
#include <immintrin.h>
#define _mm512_dpbf16_ps(sum, a, b)                                          \
  (sum + __m512(__v16su(a) & 0xffff0000) * __m512(__v16su(b) & 0xffff0000) + \
   __m512(__v16su(a) << 16) * __m512(__v16su(b) << 16))
#endif

#include <voxelops/conv/forward.h>
#include <voxelops/conv/gradient.h>
#include <voxelops/maps/ops.h>

#include <cstdio>
#include <map>
#include <random>

#include "heap_context.h"

using namespace vx;
using namespace vx::cpu;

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

  std::vector<float> expected_out(n * cout), expected_slope(weight.size());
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

  const auto sites = matrix<const int32_t>(coords.data(), n, 2);
  maps::submanifold_map<int32_t, 1>(
      ctx, {sites, ints(kLength), 1, ints(kVolume), ints(1), false, false, n, 1});
  const std::vector<int32_t> links = ctx.result<int32_t>(0);
  const In<int32_t> table = matrix(links.data(), n, kVolume);
  const In<T> features = matrix(in.data(), n, cin);
  const Ints shape = ints(kVolume, cin, cout);
  conv::sparse_conv<T>(ctx, {features,
                             matrix(weight.data(), weight.size()),
                             {},
                             table,
                             cout,
                             Layout::kio,
                             1,
                             true,
                             false,
                             false,
                             n,
                             cin,
                             shape,
                             n,
                             kVolume});
  const std::vector<T> out = ctx.result<T>(0);
  conv::sparse_conv_gradient<T>(
      ctx, {features, matrix(grad.data(), n, cout), table, shape, Layout::kio, 1, true, false,
            false, n, cin, n, cout, kVolume});
  const std::vector<T> slope = ctx.result<T>(0);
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
