// Greedy suppression on CUDA, a strip of boxes at a time and without the host:
//   1. compare the strip's boxes with one another, as an upper triangle of 64 x 64 bit tiles;
//   2. walk those bits in one block, which decides the strip;
//   3. let the strip's kept boxes suppress all later ones.
// So the bit matrix has a fixed size, and boxes that are already suppressed cost nothing.
#pragma once

#include <voxelops/boxes/contest.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda::boxes {

template <class T, int C>
struct Strip {
  using Word = unsigned long long;
  static constexpr int kTile = 64, kTiles = 64, kSize = kTile * kTiles;
  static constexpr int kDeciders = 256, kRowsEach = kTile * kTiles / kDeciders, kSweepers = 128;

  Contest<T, C> contest;
  BoundsTable<T> reaches;
  uint8_t* suppressed;
  Word* beats;      // [kSize, kTiles]: the later boxes of the strip that each one would suppress
  int32_t* kept;    // the strip's kept positions
  int32_t* counts;  // the boxes kept by this strip, and by all so far
  int64_t begin;

  VX_FN int size() const { return int(lesser<int64_t>(kSize, contest.n - begin)); }
  VX_FN int tiles() const { return int(ceil_div(size(), kTile)); }
  __device__ bool finished() const { return !contest.groups && counts[1] >= contest.max_keep; }
  __device__ bool open(int64_t at) const { return at < contest.n && !suppressed[contest.rows[at]]; }

  struct Rival {
    Bounds<T> reach;
    int64_t group, at;  // `at` is negative for an empty place
  };
  struct Rivals {
    Rival list[kTile];
  };

  __device__ Rival rival(int64_t at) const {
    return at < 0 ? Rival{Bounds<T>::nowhere(), 0, -1} : Rival{reaches[at], contest.group(at), at};
  }

  // The rivals among `wanted` whose IoU with box `at` is above the threshold, or just the first.
  // The cheap tests come first, so that a warp's lanes enter the geometry together.
  __device__ Word conflicts(int64_t at, const Rivals& rivals, Word wanted, bool just_one) const {
    const Rival own = rival(at);
    Word near = 0, found = 0;
    for (int k = 0; k < kTile; ++k) {
      const Rival& other = rivals.list[k];
      near |= Word((other.at >= 0) & (other.group == own.group) & !own.reach.apart(other.reach))
              << k;
    }
    for (near &= wanted; near && !(just_one && found); near &= near - 1) {
      const int k = __ffsll(near) - 1;
      const Overlap<T, C> overlap(contest.box(at), contest.box(rivals.list[k].at),
                                  Divisor<T>(Divisor<T>::kUnion));
      found |= Word(overlap.value() > contest.threshold) << k;
    }
    return found;
  }

  __device__ void compare() const {
    const int down = blockIdx.x / tiles(), across = blockIdx.x % tiles(), lane = threadIdx.x;
    if (across < down || finished()) return;
    Rivals& rivals = shared<Rivals>();
    const int64_t column = begin + across * kTile + lane, row = down * kTile + lane;
    rivals.list[lane] = rival(open(column) ? column : -1);
    __syncthreads();
    const Word later = across == down ? ~Word(1) << lane : ~Word(0);
    beats[row * kTiles + across] =
        open(begin + row) ? conflicts(begin + row, rivals, later, false) : 0;
  }

  struct Ledger {
    Word closed[kTiles], diagonal[kTile];
    int32_t kept_before[kTiles];
  };

  // A thread owns one column of words and a few rows of each tile.
  __device__ void decide() const {
    Ledger& ledger = shared<Ledger>();
    const int column = threadIdx.x % kTiles, first_row = threadIdx.x / kTiles * kRowsEach;
    const bool idle = finished();
    if (threadIdx.x < kTiles) ledger.closed[column] = 0;
    __syncthreads();
    if (idle) {
      if (threadIdx.x == 0) counts[0] = 0;
      return;
    }
    Word gone = 0;
    for (int k = first_row; k < first_row + kRowsEach; ++k) {
      gone |= Word(!open(begin + column * kTile + k)) << k;
    }
    atomicOr(&ledger.closed[column], gone);
    int32_t count = 0;
    for (int tile = 0; tile < tiles(); ++tile) {
      // Loaded before the tile is decided, so that there is one wait for memory and not two.
      Word words[kRowsEach];
      VX_UNROLL
      for (int k = 0; k < kRowsEach; ++k) {
        const bool written = column >= tile && column < tiles();
        words[k] = written ? beats[(tile * kTile + first_row + k) * kTiles + column] : 0;
        if (column == tile) ledger.diagonal[first_row + k] = words[k];
      }
      __syncthreads();
      if (threadIdx.x == 0) {
        Word closed = ledger.closed[tile];
        VX_UNROLL
        for (int k = 0; k < kTile; ++k) closed |= closed >> k & 1 ? 0 : ledger.diagonal[k];
        ledger.closed[tile] = closed;
        ledger.kept_before[tile] = count;
        count += __popcll(~closed);
      }
      __syncthreads();
      const Word winners = ~ledger.closed[tile] >> first_row;
      Word beaten = 0;
      VX_UNROLL
      for (int k = 0; k < kRowsEach; ++k) beaten |= winners >> k & 1 ? words[k] : 0;
      if (column > tile && beaten) atomicOr(&ledger.closed[column], beaten);
    }
    for (int i = threadIdx.x; i < size(); i += kDeciders) {
      const Word winners = ~ledger.closed[i / kTile], bit = Word(1) << (i % kTile);
      if (winners & bit) {
        kept[ledger.kept_before[i / kTile] + __popcll(winners & (bit - 1))] = int32_t(begin + i);
      } else {
        suppressed[contest.rows[begin + i]] = 1;
      }
    }
    if (threadIdx.x == 0) {
      counts[0] = count;
      counts[1] += count;
    }
  }

  // A block meets some later boxes with every `shares`-th tile of the kept ones. Blocks may set
  // the same flag; one that sees it late only does needless work.
  __device__ void sweep(int shares) const {
    const int64_t first = begin + kSize + int64_t(blockIdx.x / shares) * kSweepers;
    if (finished() || contest.group(first) != contest.group(begin + kSize - 1)) return;
    Rivals& rivals = shared<Rivals>();
    const int64_t at = first + threadIdx.x;
    const int count = counts[0];
    for (int base = blockIdx.x % shares * kTile; base < count; base += shares * kTile) {
      const int place = base + threadIdx.x;
      if (threadIdx.x < kTile) rivals.list[threadIdx.x] = rival(place < count ? kept[place] : -1);
      __syncthreads();
      if (open(at) && conflicts(at, rivals, ~Word(0), true)) suppressed[contest.rows[at]] = 1;
      __syncthreads();
    }
  }
};

// Sets `suppressed[row]`, which starts as zeros.
template <class T, int C>
void suppress(Context& ctx, const Contest<T, C>& contest, uint8_t* suppressed) {
  using S = Strip<T, C>;
  const int64_t n = contest.n, rows = lesser<int64_t>(S::kSize, ceil_div(n, S::kTile) * S::kTile);
  const BoundsTable<T> reaches(ctx, n);
  auto* beats = ctx.scratch<typename S::Word>(rows * S::kTiles);
  int32_t* counts = ctx.scratch<int32_t>(2 + rows);
  for_each(
      ctx, n, VX_LAMBDA(int64_t at) {
        reaches.set(at, contest.reach(at));
        if (at == 0) counts[1] = 0;
      });
  for (int64_t begin = 0; begin < n; begin += S::kSize) {
    const S strip{contest, reaches, suppressed, beats, counts + 2, counts, begin};
    launch<S::kTile>(ctx, strip.tiles() * strip.tiles(), VX_LAMBDA() { strip.compare(); });
    launch<S::kDeciders>(ctx, 1, VX_LAMBDA() { strip.decide(); });
    const int64_t blocks = ceil_div(n - begin - strip.size(), S::kSweepers);
    // Few later boxes share the kept ones among more blocks, to fill the card.
    const int shares = int(lesser<int64_t>(16, 1 + 2048 / (blocks + 1)));
    launch<S::kSweepers>(ctx, blocks * shares, VX_LAMBDA() { strip.sweep(shares); });
  }
}

}  // namespace vx::cuda::boxes
