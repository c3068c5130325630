// Two operators on the real binding, which tell what it keeps for them.
#include <voxelops/bindings/onnx.h>

namespace vx::onnx {

// Copies `x` into a cacheable result.
void make(Call& call) {
  const Tensor x = call.read<Tensor>(0);
  int64_t* table = call.output<int64_t>(0, DType::int64, shape_of(x));
  memcpy(table, data_of(x), x.size() * sizeof(int64_t));
}

// Its layout is the table's first entry. It gives that, whether it was recalled, and the threads.
void use(Call& call) {
  const auto* table = static_cast<const int64_t*>(data_of(call.read<Tensor>(0)));
  const auto* known = static_cast<const int64_t*>(call.recall(table, ints(1)));
  const int64_t first =
      known ? *known : *static_cast<int64_t*>(call.remember(table, ints(1), 8)) = *table;
  require(first >= 0, "negative");
  int64_t* out = call.output<int64_t>(0, DType::int64, ints(3));
  out[0] = first, out[1] = known != nullptr, out[2] = call.threads;
}

extern "C" VX_EXPORTED ort::Status* RegisterCustomOps(ort::Options* options,
                                                      const ort::Base* base) {
  return register_operators(options, base, "ai.voxelops", 1, [] {
    const Argument x{"x", Role::tensor, false};
    const Declaration maker{"make", {x}, {}, {{"table", true}}, make};
    const Declaration user{"use", {x}, {{"tag", Role::flag, false}}, {{"out", false}}, use};
    return std::vector<Provider>{{"CPUExecutionProvider", false, {maker, user}}};
  });
}

}  // namespace vx::onnx
