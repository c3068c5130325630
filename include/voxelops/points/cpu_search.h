// Searches on the CPU. `cuda_search.h` has the same entry points.
#pragma once

#include <voxelops/points/cpu_walk.h>

namespace vx::cpu::points {

// Calls `body(part, begin, end)` for runs of at most `step` rows that lie in one part.
template <class F>
void for_runs(Context& ctx, const Parts& parts, int64_t step, const F& body) {
  parallel_tasks(ctx, ceil_div(parts.rows, step), [&](int64_t task, int) {
    const int64_t stop = lesser((task + 1) * step, parts.rows);
    for (int64_t begin = task * step, end; begin < stop; begin = end) {
      const int64_t part = parts.part_of(begin);
      body(part, begin, end = lesser<int64_t>(stop, parts.end(part)));
    }
  });
}

// Runs `body(isa, an empty list)`, compiled for each instruction set. `Short` needs float32 and
// k <= kMaxShortlist.
template <class T, bool Short, class F>
void with_list(int64_t k, const F& body) {
  if constexpr (Short) {
    if (k == 1) return simd([=](auto isa) { body(isa, Nearest()); });
  }
  simd([=](auto isa) {
    if constexpr (Short) {
      body(isa, Shortlist<isa() == Isa::baseline ? 2 : 4>(k));
    } else {
      body(isa, Pile<T>(k));
    }
  });
}

// The results for each probe, among the points of its cloud.
template <bool Short, class T, class Probes>
void search(Context& ctx, const Clouds<T>& clouds, const Probes& probes, Results<T> results) {
  const Forest<T> forest = plant(ctx, clouds, kLeaf);
  // Probes that follow one another in a tree's order find the same leaves in the cache.
  const bool same = probes.values == clouds.values && probes.columns == clouds.columns &&
                    std::equal(clouds.starts, clouds.starts + clouds.count + 1, probes.starts);
  const bool large = lesser(clouds.rows, 8 * probes.rows) > clouds.count << 16;
  const Forest<T> ordered = !same && large ? plant<T>(ctx, probes, 512) : forest;
  for_runs(ctx, probes, 256, [&](int64_t cloud, int64_t begin, int64_t end) {
    const int32_t* order = same || large ? ordered[cloud].rows : nullptr;
    const int32_t first = probes.begin(cloud), base = clouds.base(cloud);
    with_list<T, Short>(results.k, [=, tree = forest[cloud]](auto isa, auto empty) {
      empty.clear();
      std::vector<decltype(empty)> lists(lesser<int64_t>(kGroup, end - begin), empty);
      for (int64_t at = begin; at < end; at += kGroup) {
        const int count = int(lesser<int64_t>(kGroup, end - at));
        const auto query = [&](int i) { return order ? order[at + i - first] : at + i; };
        walk(isa, tree, count, [&](int i) { return probes.at(query(i)); }, lists.data());
        for (int i = 0; i < count; ++i) lists[i].store(results, query(i), base), lists[i].clear();
      }
    });
  });
}

// Sets counts[probe] to the number of points that it wants. With `starts`, also lists them from
// pairs[starts[probe]] on, in some order, each as probe << 32 | row, unless that start is -1.
template <class T, class Probes>
void list_wanted(Context& ctx, const Forest<T>& forest, const Probes& probes, int32_t* counts,
                 const int32_t* starts, int64_t* pairs) {
  struct Everything {
    Found<T> worst;
    int64_t probe, *pairs;
    int32_t count;

    Found<T> limit(const T*, int) const { return worst; }

    void offer(uint32_t bits, const T*, const int32_t* rows) {
      if (!pairs) return void(count += __builtin_popcount(bits));
      for (; bits; bits &= bits - 1) pairs[count++] = probe << 32 | rows[__builtin_ctz(bits)];
    }
  };
  for_runs(ctx, probes, kGroup, [&](int64_t cloud, int64_t begin, int64_t end) {
    simd([=, tree = forest[cloud]](auto isa) {
      Everything lists[kGroup];
      int count = 0;
      for (int64_t probe = begin; probe < end; ++probe) {
        if (starts && starts[probe] < 0) continue;
        lists[count++] = {Found<T>::none(), probe, starts ? pairs + starts[probe] : nullptr, 0};
      }
      walk(isa, tree, count, [&](int i) { return probes.at(lists[i].probe); }, lists);
      for (int i = 0; i < count; ++i) counts[lists[i].probe] = lists[i].count;
    });
  });
}

// Rows in blocks of kLeaf, as [block, column, kLeaf]. Each cloud starts a block, and zeros fill
// its last one.
template <class T>
struct Blocks {
  Clouds<T> clouds;
  T* values;

  Blocks(Context& ctx, const Clouds<T>& given) : clouds(given) {
    values = ctx.scratch<T>((clouds.rows / kLeaf + clouds.count + 1) * kLeaf * clouds.columns);
    parallel_tasks(ctx, clouds.count, [&](int64_t cloud, int) {
      const int64_t begin = clouds.begin(cloud), size = clouds.end(cloud) - begin;
      for (int64_t i = 0; i < ceil_div(size, kLeaf) * kLeaf; ++i) {
        T* to = block(cloud, i - i % kLeaf) + i % kLeaf;
        for (int64_t c = 0; c < clouds.columns; ++c) {
          to[c * kLeaf] = i < size ? clouds.values[(begin + i) * clouds.columns + c] : T(0);
        }
      }
    });
  }

  // The block that starts with this point of the cloud.
  T* block(int64_t cloud, int64_t first) const {
    return values + ((clouds.begin(cloud) / kLeaf + cloud) * kLeaf + first) * clouds.columns;
  }

  // The distances from `from` to a block's points.
  template <class Ball>
  VX_FN void measure(const T* block, const T* from, const Ball& ball, T* out) const {
    T totals[kLeaf] = {};
    for (int64_t c = 0; c < clouds.columns; ++c) {
#pragma omp simd
      for (int j = 0; j < kLeaf; ++j) {
        totals[j] = ball.extend(totals[j], block[c * kLeaf + j] - from[c]);
      }
    }
    std::copy_n(totals, kLeaf, out);
  }
};

// `search` in more than three dimensions: a block of points meets a few probes while it is in the
// first cache.
template <bool Short, class T, class Probes>
void compare_all(Context& ctx, const Clouds<T>& clouds, const Probes& probes, Results<T> results) {
  const Blocks<T> blocks(ctx, clouds);
  for_runs(ctx, probes, 16, [&](int64_t cloud, int64_t begin, int64_t end) {
    with_list<T, Short>(results.k, [=](auto isa, auto empty) {
      empty.clear();
      std::vector<decltype(empty)> lists(end - begin, empty);
      const auto ball = probes.at(begin);
      for (int32_t first = clouds.begin(cloud); first < clouds.end(cloud); first += kLeaf) {
        const T* block = blocks.block(cloud, first - clouds.begin(cloud));
        alignas(32) int32_t rows[kLeaf];
        std::iota(rows, rows + kLeaf, first);
        for (int64_t query = begin; query < end; ++query) {
          alignas(32) T scores[kLeaf];
          blocks.measure(block, probes.values + query * probes.columns, ball, scores);
          VX_LANES
          for (int j = 0; j < kLeaf; ++j) scores[j] = ball.score(scores[j]);
          offer_leaf(isa, lists[query - begin], scores, rows,
                     lesser(kLeaf, clouds.end(cloud) - first));
        }
      }
      for (int64_t query = begin; query < end; ++query) {
        lists[query - begin].store(results, query, clouds.base(cloud));
      }
    });
  });
}

}  // namespace vx::cpu::points
