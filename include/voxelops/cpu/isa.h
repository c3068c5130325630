// Vector code chosen at run time, so that one binary serves every processor of its family.
#pragma once

#include <voxelops/core/errors.h>

#include <cstdlib>
#include <string>

#ifdef __x86_64__
#define VX_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt")))
#define VX_AVX512 \
  __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,bmi,bmi2,popcnt")))
#define VX_AVX512_BF16 __attribute__((target("avx512bf16,avx512f,avx512bw,avx512vl")))
#endif

namespace vx::cpu {

enum class Isa { baseline, neon, avx2, avx512, avx512bf16 };
inline constexpr const char* kIsaNames[] = {"baseline", "neon", "avx2", "avx512", "avx512bf16"};

template <Isa I>
using IsaTag = std::integral_constant<Isa, I>;

// This processor's instruction sets, the best one last.
VX_RARE std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return names;
  }
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    names.push_back("avx512");
    if (__builtin_cpu_supports("avx512bf16")) names.push_back("avx512bf16");
  }
#elif defined(__aarch64__)
  names.push_back("neon");
#endif
  return names;
}

// The named set, or the best one for an empty name.
VX_RARE std::optional<Isa> find_isa(const std::string& name) {
  const std::vector<std::string> names = supported_isas();
  const auto found = name.empty() ? names.end() - 1 : std::find(names.begin(), names.end(), name);
  if (found == names.end()) return {};
  return Isa(std::find(std::begin(kIsaNames), std::end(kIsaNames), *found) - kIsaNames);
}

inline std::string requested_isa = getenv("VOXELOPS_ISA") ? getenv("VOXELOPS_ISA") : "";
// Settled as the library loads. Nothing can report an error then, so `check_isa` does later.
inline std::optional<Isa> chosen_isa = find_isa(requested_isa);
inline Isa active_isa = chosen_isa.value_or(Isa::baseline);

[[noreturn]] VX_RARE void refuse_isa() {
  std::string choices;
  for (const std::string& name : supported_isas()) choices += (choices.empty() ? "" : ", ") + name;
  fail(Fault::value, "VOXELOPS_ISA must be one of ", choices, " on this processor, got ",
       requested_isa);
}

inline void check_isa() {
  if (!chosen_isa) refuse_isa();
}

// For tests and benchmarks, while no op runs.
inline void use_isa(const std::string& name) {
  chosen_isa = find_isa(requested_isa = name);
  check_isa();
  active_isa = *chosen_isa;
}

// Each copy takes the body by value: a local closure cannot alias what the loop stores.
#ifdef __x86_64__
template <class F>
VX_AVX512 __attribute__((flatten)) void run_avx512(F body) {
  body(IsaTag<Isa::avx512>());
}

template <class F>
VX_AVX2 __attribute__((flatten)) void run_avx2(F body) {
  body(IsaTag<Isa::avx2>());
}
#endif

template <class F>
__attribute__((flatten)) void run_baseline(F body) {
  body(IsaTag<Isa::baseline>());
}

// Compiles `body(isa)`, with all that it calls, once for each instruction set and runs the active
// copy. On Arm the baseline copy already vectorises with NEON.
template <class F>
void simd(const F& body) {
#ifdef __x86_64__
  if (active_isa >= Isa::avx512) return run_avx512(body);
  if (active_isa == Isa::avx2) return run_avx2(body);
#endif
  run_baseline(body);
}

}  // namespace vx::cpu
