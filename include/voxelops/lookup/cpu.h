// A map onto given sites on the CPU: hash the inputs, then look up what each target reaches.
#pragma once

#include <voxelops/cpu/runtime.h>
#include <voxelops/lookup/targets.h>
#include <voxelops/maps/job.h>

namespace vx::cpu::lookup {

// Four cells in a row share a slot, so a kernel's line costs one or two cache misses.
class RowIndex {
 public:
  RowIndex(Context& ctx, int64_t rows)
      : count_(uint32_t(2 * rows + 1)), slots_(ctx.scratch<Slot>(count_)) {
    fill_bytes(ctx, slots_, 0xff, count_ * int64_t(sizeof(Slot)));
  }

  // Starts to fetch the key's first slot, and returns its number.
  VX_FN uint32_t approach(int64_t key) const {
    const uint32_t home = home_slot(hash_key(key >> 2), count_);
    __builtin_prefetch(slots_ + home);
    return home;
  }

  VX_FN void set(int64_t key, uint32_t home, int32_t row) const {
    Slot& slot = probe(key, home);
    slot.run = key >> 2;
    slot.rows[key & 3] = row;
  }

  VX_FN int32_t get(int64_t key, uint32_t home) const { return probe(key, home).rows[key & 3]; }

 private:
  struct Slot {
    int64_t run;
    int32_t rows[4];
  };

  VX_FN Slot& probe(int64_t key, uint32_t at) const {
    while ((slots_[at].run != key >> 2) & (slots_[at].run >= 0)) at = at + 1 == count_ ? 0 : at + 1;
    return slots_[at];
  }

  uint32_t count_;
  Slot* slots_;
};

// Keys whose slots are on their way to the cache, each with where its row comes from or goes.
struct Pending {
  static constexpr int kRoom = 64;
  struct {
    int64_t key, at;
    uint32_t home;
  } items[kRoom];
  int size = 0;

  template <class F>
  VX_FN void push(const RowIndex& index, int64_t key, int64_t at, const F& finish) {
    items[size++] = {key, at, index.approach(key)};
    if (size == kRoom) drain(finish);
  }

  template <class F>
  VX_FN void drain(const F& finish) {
    for (int j = 0; j < size; ++j) finish(items[j].key, items[j].home, items[j].at);
    size = 0;
  }
};

template <int D>
void link_targets(Context& ctx, const MapJob& job, const int32_t* targets, Out<int32_t> table) {
  const Sites<int64_t, D> sites(job.in.bounds, job.in.widths);
  const int64_t n = job.coords.dim(0), volume = table.dim(1);
  const RowIndex index(ctx, n);
  const auto set = [&](int64_t key, uint32_t home, int64_t i) { index.set(key, home, int32_t(i)); };
  Pending inputs;
  for (int64_t i = 0; i < n; ++i) {
    const int64_t key = sites.key(job.coords + i * (D + 1));
    if (key != sites.layout.absent) inputs.push(index, key, i, set);
  }
  inputs.drain(set);

  // Seen from its outputs, a convolution is one of the other kind.
  const Fan<int64_t, D> fan(sites, job.kernel, job.stride, job.padding, job.dilation,
                            !job.transposed);
  const auto get = [&](int64_t key, uint32_t home, int64_t at) {
    table[at] = index.get(key, home);
  };
  const Split split(ctx, table.dim(0), 1 + kGrain / fan.fan);
  parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
    Pending wanted;
    for (int64_t m = begin; m < end; ++m) {
      const int32_t* row = targets + m * (D + 1);
      std::fill_n(table + m * volume, volume, -1);
      if (!within(row[0], sites.bounds[0]) || (job.transposed && has_negative<D>(row))) continue;
      fan.visit(row, true, [&](int64_t key, uint32_t offset, bool valid) {
        if (valid) wanted.push(index, key, m * volume + offset, get);
      });
    }
    wanted.drain(get);
  });
}

}  // namespace vx::cpu::lookup
