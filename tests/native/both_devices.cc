// One program with the objects of both devices and no Python. It builds a map on the CPU.
#include <voxelops/core/entry.h>
#include <vx/cpu/maps/Entries.h>

#include <cstdio>

#include "heap_context.h"

void print_table(std::vector<int32_t> coords) {
  HeapContext ctx;
  const auto sites = tv::from_blob(coords.data(), {3, 2}, tv::int32, -1);
  try {
    vx::cpu::maps::Entries::submanifold_map(ctx, sites, vx::ints(9), 1, vx::ints(3), vx::ints(1),
                                            true, false);
    for (const int32_t row : ctx.result<int32_t>(0)) printf("%d ", row);
    printf("\n");
  } catch (const vx::Error& error) {
    printf("%s\n", error.what());
  }
}

int main() {
  for (const int32_t last : {7, 9}) print_table({0, 4, 0, 3, 0, last});
}
