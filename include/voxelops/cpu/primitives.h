// Scan, sort and hashing on the CPU. `cuda/primitives.h` has the same functions and results.
// Counts stay below 2^31.
#pragma once

#include <voxelops/core/keys.h>
#include <voxelops/cpu/runtime.h>

#include <numeric>

namespace vx::cpu {

// Runs `body(begin, end, sum of the values before begin)` on each thread's range, and returns the
// result of the last range.
template <class F, class Body>
int32_t scan_ranges(Context& ctx, int64_t n, const F& value, const Body& body) {
  const Split split(ctx, n, 4 * kGrain);
  std::vector<int32_t> bases(split.parts + 1, 0);
  if (split.parts > 1) {
    parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
      simd([=, total = &bases[part + 1]](auto) {
        int32_t sum = 0;
        for (int64_t i = begin; i < end; ++i) sum += value(i);
        *total = sum;
      });
    });
    for (int part = 0; part < split.parts; ++part) bases[part + 1] += bases[part];
  }
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    simd([=, base = &bases[part]](auto) { *base = body(begin, end, *base); });
  });
  return bases[split.parts - 1];
}

// sums[i] = value(0) + ... + value(i - 1), for i from 0 to n inclusive.
template <class F>
void exclusive_scan(Context& ctx, int64_t n, const F& value, int32_t* sums) {
  sums[n] = scan_ranges(ctx, n, value, [=](int64_t begin, int64_t end, int32_t sum) {
    for (int64_t i = begin; i < end; ++i) {
      const int32_t step = value(i);
      sums[i] = sum;
      sum += step;
    }
    return sum;
  });
}

// Calls `emit(i, rank)` for each i that is `chosen(i)`, ranked in order, and stores their number.
template <class Chosen, class Emit>
void select(Context& ctx, int64_t n, const Chosen& chosen, const Emit& emit, int32_t* count) {
  *count = scan_ranges(ctx, n, chosen, [=](int64_t begin, int64_t end, int32_t rank) {
    for_owned(
        end - begin, [=](int64_t j) { return chosen(begin + j); },
        [&](int64_t j) { emit(begin + j, int64_t(rank++)); });
    return rank;
  });
}

// Calls `move(i, next[bucket(i)]++)` for each i in [begin, end).
template <class Bucket, class Move>
VX_FN void move_to_buckets(int64_t begin, int64_t end, int32_t* next, const Bucket& bucket,
                           const Move& move) {
  // A few positions first, so that no counter waits behind a store that misses the cache.
  constexpr int kBlock = 4;
  int64_t i = begin;
  for (; i + kBlock <= end; i += kBlock) {
    int32_t at[kBlock];
    for (int j = 0; j < kBlock; ++j) at[j] = int32_t(bucket(i + j));
    for (int j = 0; j < kBlock; ++j) at[j] = next[at[j]]++;
    for (int j = 0; j < kBlock; ++j) move(i + j, at[j]);
  }
  for (; i < end; ++i) move(i, next[bucket(i)]++);
}

// One stable counting pass: calls `move(i, position)` so that positions ascend with `bucket(i)`.
// Returns where each bucket starts, then n.
template <class Bucket, class Move>
std::vector<int32_t> distribute(Context& ctx, int64_t n, int buckets, const Bucket& bucket,
                                const Move& move) {
  const Split split(ctx, n, 2 * kGrain);
  const int64_t stride = buckets + 16;  // a cache line between the threads' counters
  std::vector<int32_t> cursors(split.parts * stride, 0), starts(buckets + 1, int32_t(n));
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    simd([=, counts = &cursors[part * stride]](auto) {
      for (int64_t i = begin; i < end; ++i) ++counts[bucket(i)];
    });
  });
  int32_t position = 0;
  for (int b = 0; b < buckets; ++b) {
    starts[b] = position;
    for (int part = 0; part < split.parts; ++part) {
      const int32_t count = cursors[part * stride + b];
      cursors[part * stride + b] = position;
      position += count;
    }
  }
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    int32_t* next = &cursors[part * stride];
    simd([=](auto) { move_to_buckets(begin, end, next, bucket, move); });
  });
  return starts;
}

// Between sorting passes a key and its value share a cache line.
template <class K>
struct KeyValue {
  K key;
  int32_t value;
};

// A stable sort by the keys' low `bytes` bytes, fewer than all, on one thread. One read counts
// every digit, and the result, which is not in the cache, is written in order.
template <class K>
void sort_in_cache(KeyValue<K>* pairs, KeyValue<K>* spare, int64_t n, int bytes, K* sorted_keys,
                   int32_t* sorted_values) {
  simd([=](auto) {
    KeyValue<K>*from = pairs, *to = spare;
    int32_t counts[sizeof(K) - 1][256] = {};
    for (int64_t i = 0; i < n; ++i) {
      const K key = from[i].key;
      for (int b = 0; b < int(std::size(counts)) && b < bytes; ++b) {
        ++counts[b][uint8_t(key >> 8 * b)];
      }
    }
    for (int b = 0; b < bytes; ++b, std::swap(from, to)) {
      std::exclusive_scan(counts[b], counts[b] + 256, counts[b], 0);
      move_to_buckets(
          0, n, counts[b], [=](int64_t i) { return uint8_t(from[i].key >> 8 * b); },
          [=](int64_t i, int32_t at) { to[at] = from[i]; });
    }
    for (int64_t i = 0; i < n; ++i) {
      sorted_keys[i] = from[i].key;
      sorted_values[i] = from[i].value;
    }
  });
}

// A stable sort by the keys' low `bits` bits, at least one. Null `values` stand for 0, 1, 2, ...
template <class K>
void sort_pairs(Context& ctx, const K* keys, const int32_t* values, int64_t n, int bits,
                K* sorted_keys, int32_t* sorted_values) {
  using U = std::make_unsigned_t<K>;
  using Pair = KeyValue<K>;
  const auto below = [bits](K a, K b) {
    return U(a) << (8 * sizeof(K) - bits) < U(b) << (8 * sizeof(K) - bits);
  };
  if (std::is_sorted(keys, keys + n, below)) {
    return for_each(ctx, n, [=](int64_t i) {
      sorted_keys[i] = keys[i];
      sorted_values[i] = values ? values[i] : int32_t(i);
    });
  }
  const auto given = [=](int64_t i) { return Pair{keys[i], values ? values[i] : int32_t(i)}; };
  const auto passes_for = [](int64_t count, int width) {
    return int(ceil_div(width, count < 2048 ? 8 : 11));
  };
  // Moves `count` pairs, from the input if `from` is null, by bits [low, high) of their keys. They
  // go to `to`, or if that is null to the result at `offset`.
  const auto pass = [=, &ctx](const Pair* from, int64_t count, int low, int high, Pair* to,
                              int64_t offset) {
    const int buckets = 1 << (high - low);
    const auto run = [&](auto load) {
      const auto digit = [=](int64_t i) { return (U(load(i).key) >> low) & (buckets - 1); };
      if (to) {
        return distribute(ctx, count, buckets, digit, [=](int64_t i, int32_t at) {
          __builtin_prefetch(to + at + 8, 1);
          to[at] = load(i);
        });
      }
      return distribute(ctx, count, buckets, digit, [=](int64_t i, int32_t at) {
        const Pair pair = load(i);
        sorted_keys[offset + at] = pair.key;
        sorted_values[offset + at] = pair.value;
      });
    };
    return from ? run([=](int64_t i) { return from[i]; }) : run(given);
  };
  // Sorts by the low `width` bits, lowest digit first, going to and fro between `to` and `spare`.
  const auto finish = [=](const Pair* from, int64_t count, int width, Pair* to, Pair* spare,
                          int64_t offset) {
    const int passes = passes_for(count, width);
    for (int p = 0; p < passes; ++p, from = to, std::swap(to, spare)) {
      pass(from, count, width * p / passes, width * (p + 1) / passes, p < passes - 1 ? to : nullptr,
           offset);
    }
  };
  const int passes = passes_for(n, bits);
  Pair* first = passes > 1 ? ctx.scratch<Pair>(n * lesser(passes - 1, 2)) : nullptr;
  Pair* second = passes > 2 ? first + n : nullptr;
  if (passes < 3 || n < 1 << 19) return finish(nullptr, n, bits, first, second, 0);

  // Past the caches, split by the top digit first, so that the other passes stay within them. Small
  // parts share out the threads; a large one takes them all. A small part's last byte may reach
  // into the top digit, which its keys share.
  constexpr int kTopBits = 8;
  const int rest = bits - kTopBits;
  const std::vector<int32_t> starts = pass(nullptr, n, rest, bits, first, 0);
  const int64_t small = n / (4 * ctx.threads);
  parallel_tasks(ctx, 1 << kTopBits, [&](int64_t part, int worker) {
    const int64_t begin = starts[part], count = starts[part + 1] - begin;
    if (count == 0 || count > small) return;
    sort_in_cache(first + begin, second + worker * small, count, int(ceil_div(rest, 8)),
                  sorted_keys + begin, sorted_values + begin);
  });
  for (int part = 0; part < 1 << kTopBits; ++part) {
    const int64_t begin = starts[part], count = starts[part + 1] - begin;
    if (count > small) finish(first + begin, count, rest, second, first + begin, begin);
  }
}

// `first_occurrence` on one thread, in an open-addressing table of `slots` positions.
template <class K>
void first_in_table(const K* keys, int64_t n, uint32_t* table, uint32_t slots, int32_t* first) {
  memset(table, 0xff, slots * sizeof(uint32_t));
  simd([=](auto) {
    constexpr int kAhead = 16;
    uint32_t* homes = reinterpret_cast<uint32_t*>(first);
    for (int64_t i = 0; i < n; ++i) homes[i] = home_slot(hash_key(keys[i]), slots);
    for (int64_t i = 0; i < n; ++i) {
      __builtin_prefetch(table + homes[lesser(i + kAhead, n - 1)]);
      // An empty slot reads as position i itself, so a new key and a known one share a branch.
      uint32_t slot = homes[i], owner;
      while (keys[owner = lesser(table[slot], uint32_t(i))] != keys[i]) {
        slot = slot + 1 == slots ? 0 : slot + 1;
      }
      table[slot] = homes[i] = owner;
    }
  });
}

// first[i] is the lowest position whose key equals keys[i].
template <class K>
void first_occurrence(Context& ctx, const K* keys, int64_t n, int32_t* first) {
  const auto slots_for = [](int64_t count) {
    return uint32_t(lesser<int64_t>(count * 3 + 1, UINT32_MAX));
  };
  if (n < (ctx.threads > 1 ? 1 << 16 : 1 << 19)) {
    return first_in_table(keys, n, ctx.scratch<uint32_t>(slots_for(n)), slots_for(n), first);
  }
  // Partitions by hash are independent, and each one's table stays in cache.
  const int parts = 1 << lesser(10, bit_width(greater<int64_t>(n >> 15, 2 * ctx.threads - 1)));
  K* grouped = ctx.scratch<K>(n);
  int32_t* origin = ctx.scratch<int32_t>(2 * n);
  int32_t* found = origin + n;
  const std::vector<int32_t> starts = distribute(
      ctx, n, parts, [=](int64_t i) { return hash_key(keys[i]) & (parts - 1); },
      [=](int64_t i, int32_t at) {
        __builtin_prefetch(grouped + at + 16, 1);
        __builtin_prefetch(origin + at + 16, 1);
        grouped[at] = keys[i];
        origin[at] = int32_t(i);
        first[i] = at;
      });
  // A part has no more distinct keys than runs, so a crowded key needs no large table.
  std::vector<int64_t> runs(parts, 1);
  for_each(
      ctx, parts,
      [=, runs = runs.data(), starts = starts.data()](int64_t part) {
        for (int64_t at = starts[part] + 1; at < starts[part + 1]; ++at)
          runs[part] += grouped[at] != grouped[at - 1];
      },
      1);
  // A worker reuses its table. A part past a thread's share runs alone, in all of them.
  const int64_t most = *std::max_element(runs.begin(), runs.end());
  const int64_t small = lesser(most, n / ctx.threads), room = slots_for(small);
  uint32_t* tables = ctx.scratch<uint32_t>(greater<int64_t>(ctx.threads * room, slots_for(most)));
  const auto search = [&](int64_t part, uint32_t* table) {
    const int64_t begin = starts[part], end = starts[part + 1];
    first_in_table(grouped + begin, end - begin, table, slots_for(runs[part]), found + begin);
    for (int64_t at = begin; at < end; ++at) found[at] = origin[begin + found[at]];
  };
  parallel_tasks(ctx, parts, [&](int64_t part, int worker) {
    if (runs[part] <= small) search(part, tables + worker * room);
  });
  for (int part = 0; part < parts; ++part) {
    if (runs[part] > small) search(part, tables);
  }
  for_each(ctx, n, [=](int64_t i) { first[i] = found[first[i]]; });
}

}  // namespace vx::cpu
