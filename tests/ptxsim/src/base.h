// Lanes, faults and settings.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#define ALL_LANES(l) for (int l = 0; l < 32; ++l)
#define LANES_OF(l, mask)                                                         \
  for (ptxsim::Mask rest_ = (mask), l; rest_ && (l = __builtin_ctz(rest_), true); \
       rest_ &= rest_ - 1)

namespace ptxsim {

using Text = std::string_view;
using Mask = uint32_t;
constexpr Mask kAll = ~Mask(0);

// One register of a warp. A predicate keeps the bits of all lanes in `v[0]`.
struct alignas(64) Lanes {
  uint64_t v[32];
};

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline uint64_t round_up(uint64_t n, uint64_t step) { return (n + step - 1) / step * step; }

// The values are the runtime's error codes.
enum class Error {
  Ptx = 218,
  Address = 700,
  Assert = 710,
  Illegal = 715,
  Align = 716,
  Other = 719
};

struct Fault {
  Error error;
  std::string what;
};

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);
[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(Error, const char* pattern, ...);
std::string demangled(const std::string& name);

// Prints a fault. The process will end with a failure, whatever the program makes of the error.
void report(const std::string& what);

// The faults since the last call, which then no longer fail the process.
std::string take_faults();

// What was submitted so far. `tests/ptxsim/__init__.py` has the same fields.
struct Totals {
  uint64_t launches, watched_launches, memsets, syncs, allocated_bytes, tensor_products;
};
extern Totals totals;

// Fills memory with a pattern that is a NaN in every float type and large as an integer.
constexpr uint64_t kPoison = 0x7ff57ff57ff57ff5;
void poison(void* data, size_t bytes);

// From the environment; docs/simulator.md lists them.
struct Settings {
  int arch, multiprocessors;
  uint64_t memory;
  bool blocking;
  const char *watch, *counters, *profile, *coverage;
  int cards;
};
const Settings& settings();

// A seed of 0 leaves every schedule in order. It begins as PTXSIM_SEED.
void set_seed(uint64_t seed);
bool has_seed();

// Whether the running launch takes random turns. Otherwise `random_below` gives 0.
extern bool shuffling;
uint32_t random_below(uint32_t n);

}  // namespace ptxsim
