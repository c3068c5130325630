// What a test may ask of the simulator itself, through `tests/ptxsim/__init__.py`.
#include "api.h"

using namespace ptxsim;

// Work that is queued keeps the seed under which it was submitted.
EXPORT void ptxsim_set_seed(uint64_t seed) {
  guarded([&] { synchronize_device(), set_seed(seed); });
}

// Finishes all work first, without counting that as a sync.
EXPORT void ptxsim_totals(Totals* found) {
  guarded([&] { synchronize_device(), *found = totals; });
}

// Finishes all work first, and clears its error. The text lasts until the next call.
EXPORT const char* ptxsim_take_faults() {
  static std::string& taken = *new std::string;
  cudaDeviceSynchronize();
  cudaGetLastError();
  guarded([&] { taken = take_faults(); });
  return taken.c_str();
}
