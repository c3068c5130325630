// The links from each input of a strided or transposed map to its outputs, 32 inputs at a time.
#pragma once

#include <voxelops/cpu/bits.h>
#include <voxelops/maps/stencil.h>

namespace vx::cpu::maps {

// Each link's output, and its input row above `offset_bits` bits of kernel offset. The links of one
// offset are in the order of their inputs.
template <class K>
struct Links {
  K* keys;
  uint32_t* sources;
  int64_t count;
};

// A `Fan` for any number of axes. The bounds and the keys' shifts begin with the batch's.
struct Reaches {
  int dims;
  int64_t fan;
  const Reach* axes;
  const uint32_t *in_bounds, *out_bounds;
  const int* shifts;
};

// An input's candidates are its first one plus constants, the same for every input. U is the keys'
// unsigned type, in which a candidate that is not valid may wrap around.
template <class U>
struct Candidate {
  U key;
  uint32_t offset;
};

template <class U>
std::vector<Candidate<U>> candidates_of(const Reaches& reaches) {
  std::vector<Candidate<U>> candidates(reaches.fan);
  for (int64_t c = 0; c < reaches.fan; ++c) {
    for (int64_t a = 0, place = reaches.fan; a < reaches.dims; ++a) {
      const Reach& axis = reaches.axes[a];
      place /= axis.fan;
      const int64_t step = c / place % axis.fan;
      candidates[c].key += U(step * axis.out_step) << reaches.shifts[a + 1];
      candidates[c].offset = uint32_t(candidates[c].offset * axis.kernel + step * axis.tap_step);
    }
  }
  return candidates;
}

// The first candidates of 32 rows, and for each candidate the mask of the rows where it is valid.
template <class Tag, class U>
VX_FN void reach_outputs(Tag isa, const int32_t* rows, const Reaches& reaches, U* keys,
                         uint32_t* offsets, uint32_t* masks) {
  int32_t coords[kMaxRank][32];
  masks[0] = ~0u;
  with_constant<4>(std::clamp(reaches.dims + 1, 2, kMaxRank), [&](auto columns) {
    for (int j = 0; j < 32; ++j) {
      for (int a = 0; a < columns; ++a) coords[a][j] = rows[j * columns + a];
    }
  });
  for (int a = 0; a <= reaches.dims; ++a) {
    const uint32_t bound = reaches.in_bounds[a];
    masks[0] &= mask_of<32>(isa, [&](int j) { return uint32_t(coords[a][j]) < bound; });
  }
  for (int j = 0, shift = reaches.shifts[0]; j < 32; ++j) keys[j] = U(coords[0][j]) << shift;
  std::fill_n(offsets, 32, 0);
  for (int64_t a = 0, count = 1; a < reaches.dims; count *= reaches.axes[a++].fan) {
    const Reach axis = reaches.axes[a];
    const int64_t bound = reaches.out_bounds[a + 1];
    int64_t taps[32], outs[32];
    if (axis.is_shift()) {
      for (int j = 0; j < 32; ++j) axis.start_by_shift(coords[a + 1][j], taps[j], outs[j]);
    } else {
      for (int j = 0; j < 32; ++j) axis.start(greater(coords[a + 1][j], 0), taps[j], outs[j]);
    }
    for (int j = 0, shift = reaches.shifts[a + 1]; j < 32; ++j) {
      keys[j] += U(outs[j]) << shift;
      offsets[j] = offsets[j] * uint32_t(axis.kernel) + uint32_t(taps[j]);
    }
    // The later axes vary fastest, so the masks spread out in place, from the back.
    for (int64_t at = count * axis.fan, c = count - 1; c >= 0; --c) {
      for (int64_t step = 0; step < axis.fan; ++step) masks[--at] = masks[c];
    }
    for (int64_t step = 0; step < axis.fan; ++step) {
      const uint32_t valid = mask_of<32>(isa, [&](int j) {
        return (taps[j] < axis.kernel - step * axis.tap_step) &
               within(outs[j] + step * axis.out_step, bound);
      });
      for (int64_t c = 0; c < count; ++c) masks[c * axis.fan + step] &= valid;
    }
  }
}

template <class K>
Links<K> list_links(Context& ctx, In<int32_t> coords, const Reaches& reaches, int offset_bits) {
  using U = std::make_unsigned_t<K>;
  const int64_t columns = reaches.dims + 1;
  const Split split(ctx, coords.dim(0));
  const auto first_of = [&](int64_t part) {
    return split.begin(part) * reaches.fan + part * kListSlack;
  };
  U* keys = ctx.scratch<U>(first_of(split.parts));
  uint32_t* sources = ctx.scratch<uint32_t>(first_of(split.parts));
  const std::vector<Candidate<U>> candidates = candidates_of<U>(reaches);
  std::vector<int64_t> ends(split.parts);
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    std::vector<uint32_t> storage(reaches.fan);
    simd([=, first = first_of(part), last = &ends[part], masks = storage.data(),
          candidates = candidates.data()](auto isa) {
      int64_t at = first;
      for (int64_t base = begin; base < end; base += 32) {
        const int32_t* rows = coords + base * columns;
        int32_t tail[32 * kMaxRank];
        if (end - base < 32) {
          std::fill(std::copy_n(rows, (end - base) * columns, tail), std::end(tail), -1);
          rows = tail;
        }
        U first_keys[32];
        uint32_t first_sources[32];
        reach_outputs(isa, rows, reaches, first_keys, first_sources, masks);
        for (int j = 0; j < 32; ++j) first_sources[j] += (uint32_t(base) + j) << offset_bits;
        for (int64_t c = 0; c < reaches.fan; ++c) {
          compress(isa, masks[c], first_keys, candidates[c].key, keys + at);
          at += compress(isa, masks[c], first_sources, candidates[c].offset, sources + at);
        }
      }
      *last = at;
    });
  });
  int64_t count = ends[0];
  for (int part = 1; part < split.parts; ++part) {
    const int64_t begin = first_of(part), size = ends[part] - begin;
    memmove(keys + count, keys + begin, size * sizeof(K));
    memmove(sources + count, sources + begin, size * sizeof(uint32_t));
    count += size;
  }
  return {reinterpret_cast<K*>(keys), sources, count};
}

}  // namespace vx::cpu::maps
