// Kernel maps on CUDA. `codegen/maps/kernels.py` has the kernels.
#pragma once

#include <vx/maps/kernels.h>

namespace vx::cuda::maps {

template <int D>
SiteIndex<int64_t> index_sites(Context& ctx, const Sites<int64_t, D>& sites, In<int32_t> coords) {
  const int64_t n = coords.dim(0);
  Blank blank(ctx, SiteIndex<int64_t>::bytes(n));
  const SiteIndex<int64_t> index(blank, n);
  IndexSites<int64_t, D>::launch(ctx, n, sites, coords, false, false, index, nullptr, nullptr);
  return index;
}

template SiteIndex<int64_t> index_sites(Context&, const Sites<int64_t, 1>&, In<int32_t>);
template SiteIndex<int64_t> index_sites(Context&, const Sites<int64_t, 2>&, In<int32_t>);
template SiteIndex<int64_t> index_sites(Context&, const Sites<int64_t, 3>&, In<int32_t>);
template SiteIndex<int64_t> index_sites(Context&, const Sites<int64_t, 4>&, In<int32_t>);

template <class K, int D>
void submanifold(Context& ctx, const MapJob& job, Out<int32_t> table) {
  const int64_t n = table.dim(0), entries = table.numel();
  Blank blank(ctx, SiteIndex<K>::bytes(n) + kFindings * sizeof(int32_t));
  const SiteIndex<K> index(blank, n);
  int32_t* findings = blank.take<int32_t>(kFindings);
  uint32_t* slot_of = ctx.scratch<uint32_t>(n);
  const Sites<K, D> sites(job.in.bounds, job.in.widths);
  IndexSites<K, D>::launch(ctx, n, sites, job.coords, job.check, job.padded, index, slot_of,
                           findings);
  const bool threes = std::count(job.kernel.begin(), job.kernel.end(), 3) == D;
  const auto find = !threes || entries > kMaxRows ? FindNeighbors<K, 0>::launch
                    : D == 2                      ? FindNeighbors<K, 9>::launch
                    : D == 3                      ? FindNeighbors<K, 27>::launch
                                                  : FindNeighbors<K, 0>::launch;
  find(ctx, greater<int64_t>(entries, kFindings), Stencil<K>(sites.layout, job), index, slot_of,
       int32_t(n), table, findings, job.report);
}

// Whether each axis has a kernel of 3 and a stride of 2, like nearly every strided layer.
inline bool halves(const MapJob& job) {
  for (int a = 0; a < job.kernel.size; ++a) {
    if (job.kernel[a] != 3 || job.stride[a] != 2 || job.dilation[a] != 1) return false;
  }
  return !job.transposed;
}

// The outputs gather in a set and a list, in any order. Sorting the list numbers them, and then
// each input enters itself in the rows of the outputs that it reached.
template <class K, int D>
void strided(Context& ctx, const MapJob& job, const AllocateMap& allocate) {
  const Sites<K, D> sites(job.in.bounds, job.in.widths), outputs(job.out.bounds, job.out.widths);
  const Fan<K, D> fan(outputs, job.kernel, job.stride, job.padding, job.dilation, job.transposed);
  const int64_t n = job.coords.dim(0), most = lesser(n * fan.fan, product(job.out.bounds));
  const int64_t checked = job.check ? n : 0;
  Blank blank(ctx, SiteIndex<K>::bytes(checked) + KeySet<K>::bytes(most) +
                       (kFindings + 1) * sizeof(int32_t));
  const SiteIndex<K> index(blank, checked);
  const KeySet<K> reached(blank, most);
  int32_t *findings = blank.take<int32_t>(kFindings + 1), *last = findings + kFindings;
  IndexSites<K, D>::launch(ctx, checked, sites, job.coords, true, job.padded, index, nullptr,
                           findings);

  K* list = ctx.scratch<K>(most);
  const Links links{ctx.scratch<uint32_t>(n * fan.fan), ctx.scratch<uint16_t>(n * fan.fan)};
  const Blocks candidates(ceil_div(n, LinkInputs::kThreads), fan.fan);
  auto reach = ReachOutputs<K, D, false>::launch;
  if constexpr (D == 3) reach = halves(job) ? ReachOutputs<K, D, true>::launch : reach;
  reach(ctx, candidates, int32_t(n), sites, job.coords, fan, reached, list, last, links);
  Ints found = job.padded ? Ints{} : read(ctx, findings, kFindings + 1);
  ++found.values[kFindings];

  const MapResults out = allocate(found);
  const int64_t rows = out.table.dim(0), listed = job.padded ? most : rows;
  SortRuns<K>::launch(ctx, ceil_div(listed, kRun), list, last);
  int64_t run = kRun;
  K* spare = listed > kRun * kFanIn ? ctx.scratch<K>(listed) : nullptr;
  for (; run * kFanIn < listed; run *= kFanIn) {
    MergeRuns<K>::launch(ctx, ceil_div(listed, MergeRuns<K>::kThreads), list, last, run, spare);
    std::swap(list, spare);
  }
  // A large kernel on few outputs takes more threads to clear its table.
  using Number = NumberOutputs<K, D>;
  const int64_t clearing = lesser<int64_t>(out.table.numel() / 32, 1 << 20);
  int32_t* row_at = ctx.scratch<int32_t>(reached.slots);
  Number::launch(ctx, ceil_div(std::max({listed, rows, clearing, int64_t(1)}), Number::kThreads),
                 list, findings, run, reached, outputs.layout, row_at, out, job.report);
  LinkInputs::launch(ctx, candidates, int32_t(n), links, row_at, out.table);
}

void reverse_links(Context& ctx, In<int32_t> table, int64_t n, int32_t* reverse) {
  fill_bytes(ctx, reverse, 0xff, n * table.dim(1) * sizeof(int32_t));
  ReverseLinks::launch(ctx, table.numel(), table, table.dim(1), int32_t(n), reverse);
}

// Looking at the rows would cost a sync.
inline int64_t batch_bound(In<int32_t>, int64_t limit) { return limit; }

}  // namespace vx::cuda::maps
