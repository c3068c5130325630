// What both devices' map builders are given, and what they write.
#pragma once

#include <voxelops/maps/stencil.h>
#include <functional>

namespace vx {

// One level of a network: the batch size and the spatial shape, and the bits of their keys.
struct Level {
  Ints bounds, widths;
};

struct MapJob {
  In<int32_t> coords;
  Level in, out;
  Ints kernel, stride, padding, dilation;
  bool transposed, check, padded;
  int32_t* report;
};

struct MapResults {
  Out<int32_t> table, coords;
};

// Takes the report and then the number of outputs, or nothing for padded sites. It raises what the
// report holds, or allocates the results.
using AllocateMap = std::function<MapResults(const Ints& found)>;

}  // namespace vx
