// Kernel maps on CUDA: hash the inputs, then let a thread look up each entry of the table.
#pragma once

#include <voxelops/cuda/key_set.h>
#include <voxelops/cuda/sort_distinct.h>
#include <voxelops/maps/job.h>
#include <voxelops/maps/report.h>

namespace vx::cuda::maps {

// The input sites by key, and the findings about them, which a count follows.
template <class K, int D>
struct SiteIndex {
  Sites<K, D> sites;
  const int32_t* coords;
  bool check, padded;
  KeySet<K> keys;
  int32_t *rows, *findings;

  static int64_t bytes(int64_t n) {
    return KeySet<K>::bytes(n) + (KeySet<K>::slots_for(n) + kFindings + 1) * sizeof(int32_t);
  }

  SiteIndex(Blank& blank, const MapJob& job)
      : sites(job.in.bounds, job.in.widths),
        coords(job.coords),
        check(job.check),
        padded(job.padded),
        keys(blank, job.coords.dim(0)),
        rows(blank.take<int32_t>(keys.slots)),
        findings(blank.take<int32_t>(kFindings + 1)) {}

  // Returns the row's slot, or kNone if it is out of range.
  __device__ uint32_t add(int64_t i) const {
    const K key = sites.key(coords + i * (D + 1));
    const bool inside = key != sites.layout.absent;
    if (check && is_stray<D>(coords, i, inside, padded)) atomicMax(findings + kStray, mark_of(i));
    if (!inside) return KeySet<K>::kNone;
    const uint32_t slot = keys.claim(key).slot;
    if (!check) {
      atomicMax(rows + slot, int32_t(i));
      return slot;
    }
    // Keeping the least row, a key's second row meets its first, whichever of them comes later.
    const uint32_t other = atomicMin(reinterpret_cast<uint32_t*>(rows + slot), uint32_t(i));
    if (other != UINT32_MAX) atomicMax(findings + kRepeated, mark_of(greater<int64_t>(i, other)));
    return slot;
  }
};

// A kernel seen from an output site.
template <int D>
struct Window {
  int32_t kernel[D], stride[D], dilation[D];
  int64_t padding[D];
  bool transposed;

  explicit Window(const MapJob& job) : transposed(job.transposed) {
    for (int a = 0; a < D; ++a) {
      kernel[a] = int32_t(job.kernel[a]);
      stride[a] = int32_t(job.stride[a]);
      dilation[a] = int32_t(job.dilation[a]);
      padding[a] = job.padding[a];
    }
  }

  // The input row that offset k brings to this site, or -1.
  template <class K>
  __device__ int32_t source(const SiteIndex<K, D>& index, const int32_t* site, int32_t k) const {
    int32_t wanted[D + 1] = {site[0]};
    VX_UNROLL
    for (int a = D - 1; a >= 0; --a) {
      const int64_t reach = int64_t(k % kernel[a]) * dilation[a] - padding[a];
      k /= kernel[a];
      int64_t at = int64_t(site[a + 1]) * stride[a] + reach;
      if (transposed) {
        at = site[a + 1] - reach;
        if (!within(at, UINT32_MAX) || uint32_t(at) % uint32_t(stride[a])) return -1;
        at = uint32_t(at) / uint32_t(stride[a]);
      }
      if (!within(at, index.sites.bounds[a + 1])) return -1;
      wanted[a + 1] = int32_t(at);
    }
    const uint32_t slot = index.keys.find(index.sites.key(wanted));
    return slot == KeySet<K>::kNone ? -1 : index.rows[slot];
  }
};

template <class K, int D>
void submanifold(Context& ctx, const MapJob& job, Out<int32_t> table) {
  const int64_t n = table.dim(0), volume = table.dim(1);
  Blank blank(ctx, SiteIndex<K, D>::bytes(n));
  const SiteIndex<K, D> index(blank, job);
  const Window<D> window(job);
  uint32_t* slot_of = ctx.scratch<uint32_t>(n);
  int32_t* report = job.report;
  for_each(ctx, n, VX_LAMBDA(int64_t i) { slot_of[i] = index.add(i); });
  for_each(
      ctx, greater<int64_t>(n * volume, kFindings), VX_LAMBDA(int64_t at) {
        if (at < kFindings) report[at] = index.findings[at];
        const int64_t m = at / volume;
        if (m >= n) return;
        const bool linked = slot_of[m] != KeySet<K>::kNone && index.rows[slot_of[m]] == m;
        const int32_t k = int32_t(at - m * volume);
        table[at] = linked ? window.source(index, index.coords + m * (D + 1), k) : -1;
      });
}

// The outputs gather in a set and a list, in any order. Sorting the list makes the order theirs.
template <class K, int D>
void strided(Context& ctx, const MapJob& job, const AllocateMap& allocate) {
  const Sites<K, D> outputs(job.out.bounds, job.out.widths);
  const Fan<K, D> fan(outputs, job.kernel, job.stride, job.padding, job.dilation, job.transposed);
  const int64_t n = job.coords.dim(0), most = lesser(n * fan.fan, product(job.out.bounds));
  Blank blank(ctx, KeySet<K>::bytes(most) + SiteIndex<K, D>::bytes(n));
  const KeySet<K> reached(blank, most);
  const SiteIndex<K, D> index(blank, job);
  K* list = ctx.scratch<K>(most);
  int32_t* last = index.findings + kFindings;
  // Left to itself, ptxas spills in both kernels to fit a fifth block.
  for_each<4>(
      ctx, n, VX_LAMBDA(int64_t i) {
        if (index.add(i) == KeySet<K>::kNone) return;
        fan.visit(index.coords + i * (D + 1), true, [&](K key, uint32_t, bool valid) {
          if (valid && reached.claim(key).fresh) list[atomicAdd(last, 1) + 1] = key;
        });
      });
  Ints found = job.padded ? Ints{} : read(ctx, index.findings, kFindings + 1);
  ++found.values[kFindings];

  const MapResults out = allocate(found);
  const int64_t rows = out.table.dim(0), volume = out.table.dim(1);
  const K* sorted = sort_distinct(ctx, list, last, job.padded ? most : rows);
  const Window<D> window(job);
  int32_t* report = job.report;
  for_each<4>(
      ctx, greater<int64_t>(rows * volume, kFindings), VX_LAMBDA(int64_t at) {
        if (at < kFindings)
          report[at] = at == kNeeded && *last >= rows ? *last + 1 : index.findings[at];
        const int64_t m = at / volume;
        if (m >= rows) return;
        const int32_t k = int32_t(at - m * volume);
        const bool live = m <= *last;
        int32_t site[D + 1];
        outputs.layout.unpack(live ? sorted[m] : 0, site);
        out.table[at] = live ? window.source(index, site, k) : -1;
        if (k > 0) return;
        VX_UNROLL
        for (int axis = 0; axis <= D; ++axis)
          out.coords[m * (D + 1) + axis] = live ? site[axis] : -1;
      });
}

// Looking at the rows would cost a wait.
inline int64_t batch_bound(In<int32_t>, int64_t limit) { return limit; }

}  // namespace vx::cuda::maps
