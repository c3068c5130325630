#include "base.h"

#include <cxxabi.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace ptxsim {
namespace {

int reported = 0;
std::string& faults = *new std::string;
pid_t reporter = 0;

std::string formatted(const char* pattern, va_list arguments) {
  char* text = nullptr;
  if (vasprintf(&text, pattern, arguments) < 0) std::abort();
  std::string result = text;
  std::free(text);
  return result;
}

uint64_t number(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtoull(text, nullptr, 10) : otherwise;
}

uint64_t seed = number("PTXSIM_SEED", 0), random_state = seed;

__attribute__((destructor)) void end_with_failure() {
  if (!reported || reporter != getpid()) return;
  std::fprintf(stderr, "ptxsim: %d fault(s) were reported\n", reported);
  std::fflush(nullptr);
  _exit(86);
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = formatted(pattern, arguments);
  va_end(arguments);
  return text;
}

void fail(Error error, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = formatted(pattern, arguments);
  va_end(arguments);
  throw Fault{error, text};
}

std::string demangled(const std::string& name) {
  char* text = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  std::string result = text ? text : name;
  std::free(text);
  return result;
}

void report(const std::string& what) {
  ++reported;
  reporter = getpid();
  std::fprintf(stderr, "ptxsim: %s\n", what.c_str());
  if (faults.size() < 1 << 16) faults += what + "\n\n";
}

std::string take_faults() { return reported = 0, std::exchange(faults, {}); }

Totals totals;

void poison(void* data, size_t bytes) {
  auto* at = static_cast<uint8_t*>(data);
  for (; bytes >= 8; at += 8, bytes -= 8) std::memcpy(at, &kPoison, 8);
  std::memcpy(at, &kPoison, bytes);
}

const Settings& settings() {
  static const Settings chosen{
      int(number("PTXSIM_ARCH", 80)),      int(number("PTXSIM_MULTIPROCESSORS", 4)),
      number("PTXSIM_MEMORY", 4096) << 20, number("CUDA_LAUNCH_BLOCKING", 0) != 0,
      std::getenv("PTXSIM_WATCH"),         std::getenv("PTXSIM_COUNTERS"),
      std::getenv("PTXSIM_PROFILE"),       std::getenv("PTXSIM_COVERAGE"),
      int(number("PTXSIM_CARDS", 1))};
  return chosen;
}

void set_seed(uint64_t value) { seed = random_state = value; }
bool has_seed() { return seed; }
bool shuffling = false;

uint32_t random_below(uint32_t n) {
  if (!shuffling) return 0;
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return uint32_t((random_state >> 32) * n >> 32);
}

}  // namespace ptxsim
