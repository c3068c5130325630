// Vector code chosen at run time, so that one binary serves every processor of its family.
#pragma once

#include <voxelops/core/errors.h>

#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#define VX_AVX2_WITH(more) __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt" more)))
#define VX_AVX512_WITH(more) VX_AVX2_WITH(",avx512f,avx512dq,avx512bw,avx512vl" more)
#define VX_AVX2 VX_AVX2_WITH("")
#define VX_AVX512 VX_AVX512_WITH("")
// AVX-VNNI and AMX came with GCC 11 and Clang 12.
#if __has_include(<avxvnniintrin.h>)
#define VX_HAS_AMX 1
#endif
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif defined(__aarch64__)
#ifdef __clang__
#define VX_NEON_WITH(more) __attribute__((target(more)))
#else
#define VX_NEON_WITH(more) __attribute__((target("arch=armv8.2-a+" more)))
#endif
#ifdef __linux__
#include <sys/auxv.h>
#endif
#endif

namespace vx::cpu {

// A set includes those of its family before it, except that AVX-512 does not include AVX-VNNI.
enum class Isa {
  baseline,
  neon,
  neondot,
  neonbf16,
  avx2,
  avxvnni,
  avx512,
  avx512vnni,
  avx512bf16,
  amx
};
inline constexpr const char* kIsaNames[] = {"baseline",   "neon",    "neondot", "neonbf16",
                                            "avx2",       "avxvnni", "avx512",  "avx512vnni",
                                            "avx512bf16", "amx"};

template <Isa I>
using IsaTag = std::integral_constant<Isa, I>;

#ifdef VX_HAS_AMX
// Not every compiler that has these instructions has their names in `__builtin_cpu_supports`.
inline bool has_avx_vnni() {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}

// The bit of the tile registers among the state that Linux saves for a thread.
constexpr long kTileData = 18;

// Whether the processor and the kernel have AMX. Asking changes nothing in the process.
inline bool has_amx() {
#ifdef __linux__
  constexpr unsigned kBf16TilesInt8 = 1 << 22 | 1 << 24 | 1 << 25;
  constexpr long kGetSupported = 0x1021;
  unsigned a, b, c, d;
  uint64_t supported = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kBf16TilesInt8) == kBf16TilesInt8 &&
         syscall(SYS_arch_prctl, kGetSupported, &supported) == 0 && (supported >> kTileData & 1);
#else
  return false;
#endif
}

// Only for a kernel that is about to use the tiles. Once Linux has permitted them, it refuses
// signal stacks too small to save them in the whole process; if there is one, it refuses this.
inline bool amx_is_permitted() {
#ifdef __linux__
  constexpr long kRequestPermission = 0x1023;
  static const bool permitted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return permitted;
#else
  return false;
#endif
}
#else
inline bool has_avx_vnni() { return false; }
inline bool has_amx() { return false; }
#endif

// This processor's instruction sets, the best one last.
VX_RARE std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
  [[maybe_unused]] const auto add = [&](Isa isa, bool present) {
    if (present) names.push_back(kIsaNames[int(isa)]);
    return present;
  };
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!add(Isa::avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi2"))) {
    return names;
  }
  add(Isa::avxvnni, has_avx_vnni());
  if (add(Isa::avx512, __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                           __builtin_cpu_supports("avx512vl")) &&
      add(Isa::avx512vnni, __builtin_cpu_supports("avx512vnni")) &&
      add(Isa::avx512bf16, __builtin_cpu_supports("avx512bf16"))) {
    add(Isa::amx, has_amx());
  }
#elif defined(__aarch64__)
  add(Isa::neon, true);
#if defined(__linux__)
  constexpr unsigned long kDotProducts = 1 << 20, kBf16 = 1 << 14;
  if (add(Isa::neondot, getauxval(AT_HWCAP) & kDotProducts)) {
    add(Isa::neonbf16, getauxval(AT_HWCAP2) & kBf16);
  }
#elif defined(__ARM_FEATURE_DOTPROD)
  add(Isa::neondot, true);
#endif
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
  if (active_isa >= Isa::avx2) return run_avx2(body);
#endif
  run_baseline(body);
}

}  // namespace vx::cpu
