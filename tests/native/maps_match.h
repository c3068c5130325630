// Kernel maps of a plane against lookups in a `std::map`, for `other_processors.cc`.
#pragma once

#include <voxelops/maps/ops.h>

#include <array>
#include <map>
#include <random>

#include "heap_context.h"

// `batch_size` decides the keys' width.
inline bool maps_match(int64_t batch_size) {
  using namespace vx;
  using Cell = std::array<int32_t, 3>;
  constexpr int32_t kSide = 60;
  std::minstd_rand random;
  std::map<Cell, int32_t> row_at;
  std::vector<int32_t> coords;
  while (row_at.size() < 700) {
    // Full lines lie beside nearly empty ones, so a search has to pass several windows.
    const int32_t y = random() % 4 ? random() % 4 * 3 : random() % kSide;
    const Cell cell{random() % 2 ? 0 : int32_t(batch_size - 1), y, int32_t(random() % kSide)};
    if (row_at.emplace(cell, row_at.size()).second) {
      coords.insert(coords.end(), cell.begin(), cell.end());
    }
  }
  const auto table_of = [&](const std::vector<int32_t>& outputs, int32_t stride) {
    std::vector<int32_t> table;
    for (size_t at = 0; at < outputs.size() * 3; ++at) {
      const int32_t *site = &outputs[at / 9 * 3], k = at % 9;
      const auto found =
          row_at.find({site[0], site[1] * stride + k / 3 - 1, site[2] * stride + k % 3 - 1});
      table.push_back(found == row_at.end() ? -1 : found->second);
    }
    return table;
  };
  std::vector<int32_t> coarse;
  for (const int32_t batch : {0, int32_t(batch_size - 1)}) {
    for (int32_t at = 0; at < kSide * kSide / 4; ++at) {
      const std::vector<int32_t> site{batch, at / (kSide / 2), at % (kSide / 2)};
      if (table_of(site, 2) == std::vector<int32_t>(9, -1)) continue;
      coarse.insert(coarse.end(), site.begin(), site.end());
    }
  }

  HeapContext ctx;
  const int64_t n = row_at.size();
  const In<int32_t> sites{coords.data(), {n, 3, 1, 1, 1}};
  const Ints shape = ints(kSide, kSide), kernel = ints(3, 3), ones = ints(1, 1);
  cpu::maps::submanifold_map<int32_t, 2>(
      ctx, {sites, shape, batch_size, kernel, ones, true, false, n, 2});
  if (ctx.result<int32_t>(0) != table_of(coords, 1)) return false;
  cpu::maps::strided_map<int32_t, 2>(ctx, {sites,
                                           shape,
                                           batch_size,
                                           ints(kSide / 2, kSide / 2),
                                           kernel,
                                           ints(2, 2),
                                           ones,
                                           ones,
                                           false,
                                           false,
                                           {},
                                           n,
                                           2});
  return ctx.result<int32_t>(1) == coarse && ctx.result<int32_t>(0) == table_of(coarse, 2);
}

inline bool maps_match() { return maps_match(2) && maps_match(1 << 30); }
