// Vector code chosen at run time, so that one binary serves every processor of its family.
#pragma once

#include <voxelops/core/errors.h>

#include <cstdlib>
#include <string>

#if defined(__x86_64__)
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

#ifdef __x86_64__
// `__builtin_cpu_supports` lacks some names in older compilers, and its library on Windows.
struct Cpuid {
  uint32_t a, b, c, d;

  explicit Cpuid(uint32_t leaf, uint32_t part = 0) {
    asm("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(part));
  }
};

template <int... Bits>
bool has_bits(uint32_t word) {
  return ((word >> Bits & 1) && ...);
}

// The groups of registers that the system saves for a thread.
inline uint32_t saved_registers() {
  uint32_t low = 0, high;
  if (has_bits<27>(Cpuid(1).c)) asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// With FMA, POPCNT and F16C; and with BMI 1 and 2.
inline bool has_avx2() {
  return Cpuid(0).a >= 7 && has_bits<1, 2>(saved_registers()) && has_bits<12, 23, 29>(Cpuid(1).c) &&
         has_bits<5, 3, 8>(Cpuid(7).b);
}

// F, DQ, BW and VL.
inline bool has_avx512() {
  return has_bits<5, 6, 7>(saved_registers()) && has_bits<16, 17, 30, 31>(Cpuid(7).b);
}

inline bool has_avx512_vnni() { return has_bits<11>(Cpuid(7).c); }
inline bool has_avx512_bf16() { return Cpuid(7).a >= 1 && has_bits<5>(Cpuid(7, 1).a); }
#endif

#ifdef VX_HAS_AMX
inline bool has_avx_vnni() { return Cpuid(7).a >= 1 && has_bits<4>(Cpuid(7, 1).a); }

// The bit of the tile registers among the state that Linux saves for a thread.
constexpr long kTileData = 18;

// Whether the processor and the kernel have AMX. Asking changes nothing in the process.
inline bool has_amx() {
#ifdef __linux__
  constexpr long kGetSupported = 0x1021;
  uint64_t supported = 0;
  return has_bits<22, 24, 25>(Cpuid(7).d) &&  // bfloat16, tiles and int8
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
  if (!add(Isa::avx2, has_avx2())) return names;
  add(Isa::avxvnni, has_avx_vnni());
  if (add(Isa::avx512, has_avx512()) && add(Isa::avx512vnni, has_avx512_vnni()) &&
      add(Isa::avx512bf16, has_avx512_bf16())) {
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
