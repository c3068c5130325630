// Runs the generated CPU kernels without Python, for an emulator: every instruction set that the
// processor reports must match plain loops. Whole numbers keep every sum exact.
#ifdef X86_MODELS
#include "x86_models.h"
#endif

#include <voxelops/conv/forward.h>
#include <voxelops/conv/gradient.h>
#include <voxelops/conv/int8.h>
#include <voxelops/maps/ops.h>

#include <cstdio>
#include <map>
#include <random>

#include "heap_context.h"
#include "maps_match.h"

using namespace vx;
using namespace vx::cpu;

template <class T>
View<T> matrix(T* data, int64_t rows, int64_t columns = 1) {
  return {data, {rows, columns, 1, 1, 1}};
}

template <class T>
bool rounded_from(const std::vector<T>& actual, const std::vector<double>& exact) {
  return std::equal(actual.begin(), actual.end(), exact.begin(), exact.end(),
                    [](T a, double b) { return float(a) == float(T(float(b))); });
}

template <class T>
bool convolution_matches(int64_t cin, int64_t cout, size_t sites_wanted) {
  constexpr int64_t kVolume = 3, kLength = 600;
  constexpr bool kInt8 = std::is_same_v<T, int8_t>;
  HeapContext ctx;
  std::minstd_rand random;
  const auto values = [&](int64_t count) {
    std::vector<T> result(count);
    for (T& value : result) {
      // Most bytes are at the ends of their range, where a saturating instruction goes wrong.
      // -128 stands for NaN.
      value = kInt8 ? T(float(std::clamp(int(random() % 600) - 300, -127, 127)))
                    : T(float(random() % 7) - 3);
    }
    return result;
  };
  std::map<int32_t, int32_t> row_at;
  std::vector<int32_t> coords;
  while (row_at.size() < sites_wanted) {
    const int32_t x = random() % (2 * sites_wanted);
    if (row_at.emplace(x, row_at.size()).second) coords.insert(coords.end(), {0, x});
  }
  const int64_t n = row_at.size();
  const std::vector<T> in = values(n * cin), grad = values(n * cout);
  const std::vector<T> weight = values(kVolume * cin * cout);

  std::vector<double> expected_out(n * cout), expected_slope(weight.size());
  for (const auto& [x, m] : row_at) {
    for (int64_t k = 0; k < kVolume; ++k) {
      const auto source = row_at.find(x + k - 1);
      for (int64_t j = 0; source != row_at.end() && j < cin * cout; ++j) {
        const double value = float(in[source->second * cin + j / cout]);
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
  const In<T> matrices = matrix(weight.data(), weight.size());
  if constexpr (kInt8) {
    std::vector<float> affine(2 * cout, 0);
    std::fill_n(affine.begin(), cout, 1);
    Int8ConvOp<char, float> op{features, matrices, matrix<const float>(affine.data(), 2, cout)};
    op.table = table, op.layout = Layout::kio, op.groups = 1, op.dtype_T = DType::float32;
    op.activation = {{1, -INFINITY, INFINITY}, 3}, op.step = 1;
    op.n = op.m = n, op.c = cin, op.channels = cout, op.k = kVolume;
    conv::int8_conv(ctx, op);
    return rounded_from(ctx.result<float>(0), expected_out);
  } else {
    conv::sparse_conv<T>(ctx, {features, matrices, In<T>(), table, cout, Layout::kio, 1, true,
                               false, false, n, cin, shape, n, kVolume});
    const std::vector<T> out = ctx.result<T>(0);
    conv::sparse_conv_gradient<T>(
        ctx, {features, matrix(grad.data(), n, cout), table, shape, Layout::kio, 1, true, false,
              false, n, cin, n, cout, kVolume});
    return rounded_from(out, expected_out) && rounded_from(ctx.result<T>(0), expected_slope);
  }
}

int main() {
#ifdef X86_MODELS
  // Neither loading, nor looking for AMX, nor a convolution without tiles may ask Linux for them.
  active_isa = Isa::amx;
  if (!has_amx() || !convolution_matches<float>(64, 16, 20)) return 1;
  for (const Isa isa : {Isa::avxvnni, Isa::avx512, Isa::avx512vnni, Isa::avx512bf16, Isa::amx}) {
    if (model::tile_requests) return 1;
    active_isa = isa;
    // The modelled processor is not AMD's, so it multiplies pairs in vectors only on request.
    requested_isa = "";
    if (conv::uses_bfloat16_dots()) return 1;
    requested_isa = kIsaNames[int(isa)];
    if (conv::uses_bfloat16_dots() != (isa == Isa::avx512bf16)) return 1;
#else
  for (const std::string& isa : supported_isas()) {
    use_isa(isa);
#endif
    bool right = maps_match();
    // Input and output channels, and sites: one tile of rows or two, one block of depth or several.
    constexpr int kSizes[][3] = {{1, 3, 300},   {7, 8, 300},  {16, 16, 300}, {10, 45, 300},
                                 {32, 32, 50},  {6, 64, 50},  {64, 16, 50},  {128, 32, 50},
                                 {320, 70, 20}, {576, 10, 20}};
    for (const auto& [cin, cout, sites] : kSizes) {
      right = right && convolution_matches<float>(cin, cout, sites);
      right = right && convolution_matches<double>(cin, cout, sites);
      right = right && convolution_matches<BFloat16>(cin, cout, sites);
      right = right && convolution_matches<int8_t>(cin, cout, sites);
    }
    printf("%s %s\n", kIsaNames[int(active_isa)], right ? "ok" : "wrong");
  }
}
