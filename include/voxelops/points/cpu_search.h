// Searches on the CPU. `cuda_search.h` has the same entry points.
#pragma once

#include <voxelops/points/cpu_lists.h>
#include <voxelops/points/cpu_tree.h>

#include <array>

namespace vx::cpu::points {

constexpr int kLeaf = 32;

// Offers the list those of the first `count` scores that can enter it.
template <class T, class List>
VX_FN void offer_leaf(List& list, const T* scores, const int32_t* rows, int count) {
  static constexpr auto kBits = [] {
    std::array<uint32_t, kLeaf> bits{};
    for (int j = 0; j < kLeaf; ++j) bits[j] = 1u << j;
    return bits;
  }();
  const Found<T> worst = list.worst;
  uint32_t bits = 0;
  VX_LANES
  for (int j = 0; j < kLeaf; ++j)
    bits |= -uint32_t(Found<T>{scores[j], rows[j]} < worst) & kBits[j];
  bits &= uint32_t((uint64_t(1) << count) - 1);
  if (bits) list.offer(bits, scores, rows);
}

// Visits the leaves that could improve the list, the most promising child of each node first.
template <class T, class Probe, class List>
VX_FN void walk(const Tree<T>& tree, const Probe probe, List& list) {
  struct Frame {
    alignas(32) T scores[kFan];
    uint32_t turns[kFan];  // each child's urgency, with its number in the low bits
    const Node<T>* node;
    uint32_t next;  // the least turn that has not been taken
  } frames[kMaxDepth];
  Frame* frame = frames;
  const auto open = [&](const Node<T>* __restrict node) {
    VX_LANES
    for (int j = 0; j < kFan; ++j) {
      const T score = frame->scores[j] = probe.score(node->extent(j));
      frame->turns[j] = (urgency<T>({score, node->least[j]}, probe.by_row) & -kFan) | j;
    }
    frame->node = node, frame->next = 0;
  };
  // No child of a later turn can hold a point below the list's worst.
  const auto last_turn = [&] {
    const uint32_t never = urgency(Found<T>::none(), probe.by_row) & -kFan;
    const uint32_t turn = urgency(list.worst, probe.by_row) | (kFan - 1);
    return sizeof(T) == 4 || probe.by_row ? lesser(turn, never - 1) : turn;
  };
  open(tree.nodes);
  for (uint32_t last = last_turn();;) {
    uint32_t ahead = UINT32_MAX;
    VX_LANES
    for (int j = 0; j < kFan; ++j) ahead = lesser(ahead, frame->turns[j] - frame->next);
    if (uint64_t(ahead) + frame->next > last) {
      if (frame == frames) return;
      --frame;
      continue;
    }
    const int j = (ahead + frame->next) % kFan;
    frame->next += ahead + 1;
    const Node<T>& node = *frame->node;
    if (!(Found<T>{frame->scores[j], node.least[j]} < list.worst)) continue;
    if (node.child[j]) {
      ++frame;
      open(tree.nodes + node.child[j]);
      continue;
    }
    const int32_t begin = node.begin[j];
    const T *x = tree.x + begin, *y = tree.y + begin, *z = tree.z + begin;
    alignas(32) T scores[kLeaf];
    VX_LANES
    for (int i = 0; i < kLeaf; ++i) scores[i] = probe.score(Point<T>{x[i], y[i], z[i]});
    offer_leaf(list, scores, tree.rows + begin, node.end[j] - begin);
    last = last_turn();
  }
}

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

// Runs `body(an empty list)`, compiled for each instruction set. `Short` needs float32 and
// k <= kMaxShortlist.
template <class T, bool Short, class F>
void with_list(int64_t k, const F& body) {
  simd([=](auto isa) {
    if constexpr (Short) {
      body(Shortlist<isa() == Isa::baseline ? 2 : 4>(k));
    } else {
      body(Pile<T>(k));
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
    with_list<T, Short>(results.k, [=, tree = forest[cloud]](auto list) {
      for (int64_t at = begin; at < end; ++at) {
        const int64_t query = order ? order[at - first] : at;
        list.clear();
        walk(tree, probes.at(query), list);
        list.store(results, query, base);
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

    void offer(uint32_t bits, const T*, const int32_t* rows) {
      if (!pairs) return void(count += __builtin_popcount(bits));
      for (; bits; bits &= bits - 1) pairs[count++] = probe << 32 | rows[__builtin_ctz(bits)];
    }
  };
  for_runs(ctx, probes, 16, [&](int64_t cloud, int64_t begin, int64_t end) {
    simd([=, tree = forest[cloud]](auto) {
      for (int64_t probe = begin; probe < end; ++probe) {
        if (starts && starts[probe] < 0) continue;
        Everything list{Found<T>::none(), probe, starts ? pairs + starts[probe] : nullptr, 0};
        walk(tree, probes.at(probe), list);
        counts[probe] = list.count;
      }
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
    with_list<T, Short>(results.k, [=](auto empty) {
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
          offer_leaf(lists[query - begin], scores, rows, lesser(kLeaf, clouds.end(cloud) - first));
        }
      }
      for (int64_t query = begin; query < end; ++query) {
        lists[query - begin].store(results, query, clouds.base(cloud));
      }
    });
  });
}

}  // namespace vx::cpu::points
