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

  struct Rivals {
    alignas(16) Bounds<T> reach[kTile];
    int32_t at[kTile];  // negative for an empty place
  };

  __device__ void enter(Rivals& rivals, int64_t at) const {
    rivals.reach[threadIdx.x] = at < 0 ? Bounds<T>::nowhere() : reaches[at];
    rivals.at[threadIdx.x] = int32_t(at);
  }

  // The places whose reach meets that of box `at`. An endless reach meets empty places too.
  __device__ Word near(int64_t at, const Rivals& rivals) const {
    const Bounds<T> own = reaches[at];
    uint32_t halves[2] = {};
    VX_UNROLL
    for (int k = 0; k < kTile; ++k) {
      if (!own.apart(rivals.reach[k])) halves[k / 32] |= 1u << k % 32;
    }
    return Word(halves[1]) << 32 | halves[0];
  }

  __device__ bool conflict(int64_t at, int64_t rival) const {
    if (rival < 0 || contest.group(at) != contest.group(rival)) return false;
    const Overlap<T, C> overlap(contest.box(at), contest.box(rival),
                                Divisor<T>(Divisor<T>::kUnion));
    return overlap.value() > contest.threshold;
  }

  struct Pairs {
    Rivals rivals;
    uint32_t conflicts[2][kTile];
    int32_t count;
    uint16_t list[kTile * kTile];
  };

  // Few pairs are near, and some boxes have many more than others. So the block lists them, in any
  // order, and then all lanes enter the geometry together.
  __device__ void compare() const {
    const int down = blockIdx.x / tiles(), across = blockIdx.x % tiles(), own = threadIdx.x;
    if (across < down || finished()) return;
    const int64_t top = begin + down * kTile, left = begin + across * kTile;
    Word& result = beats[(down * kTile + own) * kTiles + across];
    if (across > down && contest.group(top + kTile - 1) != contest.group(left)) {
      return void(result = 0);
    }
    Pairs& pairs = shared<Pairs>();
    enter(pairs.rivals, open(left + own) ? left + own : -1);
    pairs.conflicts[0][own] = pairs.conflicts[1][own] = 0;
    if (own == 0) pairs.count = 0;
    __syncthreads();
    const Word later = across == down ? ~Word(1) << own : ~Word(0);
    if (Word found = open(top + own) ? near(top + own, pairs.rivals) & later : 0) {
      uint16_t* place = pairs.list + atomicAdd(&pairs.count, __popcll(found));
      for (; found; found &= found - 1) *place++ = uint16_t(own * kTile + __ffsll(found) - 1);
    }
    __syncthreads();
#pragma unroll 1
    for (int place = own; place < pairs.count; place += kTile) {
      const int row = pairs.list[place] / kTile, k = pairs.list[place] % kTile;
      if (conflict(top + row, pairs.rivals.at[k])) {
        atomicOr(&pairs.conflicts[k / 32][row], 1u << k % 32);
      }
    }
    __syncthreads();
    result = Word(pairs.conflicts[1][own]) << 32 | pairs.conflicts[0][own];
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
    const int64_t at = first + threadIdx.x, group = contest.group(begin + kSize - 1);
    if (finished() || contest.group(first) != group) return;
    Rivals& rivals = shared<Rivals>();
    const int count = counts[0];
    for (int base = blockIdx.x % shares * kTile; base < count; base += shares * kTile) {
      if (const int place = base + threadIdx.x; threadIdx.x < kTile) {
        enter(rivals, place < count && contest.group(kept[place]) == group ? kept[place] : -1);
      }
      __syncthreads();
      Word left = open(at) && contest.group(at) == group ? near(at, rivals) : 0;
      while (left && !conflict(at, rivals.at[__ffsll(left) - 1])) left &= left - 1;
      if (left) suppressed[contest.rows[at]] = 1;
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
