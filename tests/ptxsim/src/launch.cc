// Runs a grid. With a seed, several blocks are resident and their warps take random turns.
#include <algorithm>
#include <numeric>

#include "machine.h"

namespace ptxsim {
namespace {

constexpr int kResident = 4, kLongTurn = 50000;

void start(Block& block, const Launch& launch, uint64_t index) {
  const Kernel& kernel = *launch.kernel;
  block.launch = &launch;
  block.index = launch.grid.at(index);
  block.threads_left = launch.block.size();
  block.synced = ++block.time;
  std::fill_n(block.barriers, 16, Barrier{});
  block.shared.resize(kDynamicShared + launch.dynamic_shared);
  poison(&block.shared[kStaticShared], kernel.shared_size);
  poison(block.shared.data() + kDynamicShared, launch.dynamic_shared);
  block.history.resize(kernel.watched ? block.shared.size() : 0);
  // Warps are kept between launches, to reuse their registers.
  const size_t warps = (launch.block.size() + 31) / 32;
  if (block.warps.size() < warps) block.warps.resize(warps);
  for (size_t i = 0; i < block.warps.size(); ++i) {
    Warp& warp = block.warps[i];
    warp.block = &block, warp.index = i;
    i < warps ? warp.start() : warp.paths.clear();
  }
}

std::string whereabouts(const Warp& warp, const Instr* in) {
  const Dim at = warp.block->index;
  std::string text = format("\n  in warp %d of block (%u, %u, %u)", warp.index, at.x, at.y, at.z);
  if (!in) return text;
  text += "\n  at " + std::string(in->text);
  const std::string source = warp.block->launch->kernel->module->source_of(*in);
  return source.empty() ? text : text + "\n  from " + source;
}

// Gives each warp a turn, or with a seed, the first that can move from a random one on.
void advance(Block& block) {
  const uint32_t warps = (block.launch->block.size() + 31) / 32, first = random_below(warps);
  bool moved = false;
  for (uint32_t i = 0; i < warps && !(moved && shuffling); ++i) {
    Warp& warp = block.warps[(first + i) % warps];
    try {
      moved |= warp.run(shuffling ? 1 + random_below(4 << random_below(9)) : kLongTurn);
    } catch (Fault& fault) {
      fault.what += whereabouts(warp, warp.current);
      throw;
    }
  }
  if (moved) return;
  std::string stuck;
  for (const Warp& warp : block.warps) {
    for (const Path& path : warp.paths) {
      if (stuck.size() > 1000) continue;
      stuck += whereabouts(warp, path.at) + format("\n  with lanes %08x", path.lanes);
    }
  }
  fail(Error::Other, "deadlock%s", stuck.c_str());
}

// CUDA promises no order of blocks, but CUB's scans rely on one. So only kernels that are watched
// by name start theirs at random.
std::vector<uint64_t> starting_order(const Launch& launch) {
  std::vector<uint64_t> order(launch.grid.size());
  std::iota(order.begin(), order.end(), 0);
  if (!shuffling || !settings().watch || !*settings().watch) return order;
  for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random_below(i + 1)]);
  return order;
}

}  // namespace

void Block::open_if_complete(int number) {
  Barrier& barrier = barriers[number];
  const uint32_t needed =
      barrier.expected ? std::min(barrier.expected, threads_left) : threads_left;
  if (!barrier.arrived || barrier.arrived < needed) return;
  for (Warp& warp : warps) warp.leave_barrier(number, barrier);
  barrier = {};
  synced = ++time;
}

void execute(const Launch& launch) {
  static Block* const blocks = new Block[kResident];
  shuffling = has_seed() && (launch.kernel->watched || !settings().watch);
  const std::vector<uint64_t> order = starting_order(launch);
  const int resident = shuffling ? kResident : 1;
  counting = settings().counters || settings().profile;
  for (int i = 0; i < resident; ++i) blocks[i].threads_left = 0;
  try {
    for (uint64_t started = 0, finished = 0; finished < order.size();) {
      Block& block = blocks[random_below(resident)];
      if (!block.threads_left && started < order.size()) start(block, launch, order[started++]);
      if (!block.threads_left) continue;
      advance(block);
      finished += !block.threads_left;
    }
  } catch (Fault& fault) {
    fault.what += "\n  of " + launch.kernel->title.substr(0, 600);
    throw;
  }
  if (counting) write_counters(launch);
}

}  // namespace ptxsim
