// Operators on the real binding, which tell what it keeps for them and who runs their tasks.
#include <voxelops/bindings/onnx.h>

#include <condition_variable>
#include <set>

namespace vx::onnx {

// Copies `x` into a cacheable result.
void make(Call& call) {
  const Tensor x = call.read<Tensor>(0);
  int64_t* table = call.output<int64_t>(0, DType::int64, shape_of(x));
  memcpy(table, data_of(x), x.size() * sizeof(int64_t));
}

// Its layout is the table's first entry. It gives that, and whether it was recalled.
void use(Call& call) {
  const auto* table = static_cast<const int64_t*>(data_of(call.read<Tensor>(0)));
  const auto* known = static_cast<const int64_t*>(call.recall(table, ints(1)));
  const int64_t first =
      known ? *known : *static_cast<int64_t*>(call.remember(table, ints(1), 8)) = *table;
  require(first >= 0, "negative");
  int64_t* out = call.output<int64_t>(0, DType::int64, ints(2));
  out[0] = first, out[1] = known != nullptr;
}

// Counts the threads that take its tasks, which wait until `x` threads have come.
void meet(Call& call) {
  const size_t expected = *static_cast<const int64_t*>(data_of(call.read<Tensor>(0)));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  std::mutex mutex;
  std::condition_variable arrived;
  std::set<std::thread::id> seen;
  const auto attend = [&] {
    std::unique_lock lock(mutex);
    seen.insert(std::this_thread::get_id());
    arrived.notify_all();
    arrived.wait_until(lock, deadline, [&] { return seen.size() >= expected; });
  };
  call.run_tasks(call.threads, 100000, &attend,
                 [](const void* body, int64_t, int) { (*static_cast<decltype(&attend)>(body))(); });
  *call.output<int64_t>(0, DType::int64, ints(1)) = seen.size();
}

extern "C" VX_EXPORTED OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                    const OrtApiBase* base) {
  return register_operators(options, base, "ai.voxelops", 1, [] {
    const Argument x{"x", Role::tensor, false};
    const Declaration maker{"make", {x}, {}, {{"table", true}}, make};
    const Declaration user{"use", {x}, {{"tag", Role::flag, false}}, {{"out", false}}, use};
    const Declaration meeter{"meet", {x}, {}, {{"out", false}}, meet};
    return std::vector<Provider>{{"CPUExecutionProvider", false, {maker, user, meeter}}};
  });
}

}  // namespace vx::onnx
