// Greedy suppression on the CPU. Each kept box finds its undecided neighbours in a tree of bounds.
#pragma once

#include <voxelops/boxes/contest.h>
#include <voxelops/boxes/cpu.h>

namespace vx::cpu::boxes {

// Splits at medians of the bounds' four values, so that neither outliers, crowds nor a mix of
// sizes unbalance it. Groups use disjoint parts of the arrays, and may run in parallel.
template <class T, int C>
class GreedySearch {
 public:
  GreedySearch(Context& ctx, const Contest<T, C>& contest, uint8_t* suppressed)
      : ctx_(ctx),
        contest_(contest),
        suppressed_(suppressed),
        table_(ctx, contest.n),
        items_(ctx.scratch<Item>(contest.n)),
        nodes_(ctx.scratch<Node>(contest.n)),
        homes_(ctx.scratch<Home>(contest.n)) {}

  void decide_group(int64_t begin, int64_t end, PairQueue<T, C>& queue) const {
    int64_t last = begin;
    for (int64_t at = begin; at < end; ++at) {
      const Bounds<T> b = contest_.reach(at);
      homes_[at].leaf = -1;
      if (b.x1 <= b.x2) items_[last++] = {{b.x1, b.y1, b.x2, b.y2}, int32_t(at)};
    }
    if (last - begin < 2) return;
    build(begin, begin, last);
    const auto drain = [&] {
      queue.drain_values(Divisor<T>::kUnion, [&](int64_t at, T iou) {
        if (!(iou > contest_.threshold)) return;
        suppressed_[contest_.rows[at]] = 1;
        retire(at);
      });
    };
    for (int64_t at = begin, kept = 0; at < end && kept < contest_.max_keep; ++at) {
      if (suppressed_[contest_.rows[at]]) continue;
      if (++kept % 64 == 0) ctx_.poll();
      if (homes_[at].leaf < 0) continue;
      retire(at);
      const Box<T, C> box = contest_.box(at);
      for_neighbours(begin, table_[homes_[at].slot], [&](int64_t other) {
        if (queue.push(box, contest_.box(other), other)) drain();
      });
      if (queue.size) drain();
    }
  }

 private:
  static constexpr int kLeaf = BoundsTable<T>::kRun;

  struct Item {
    T key[4];
    int32_t at;
  };
  // In depth-first order: a node's first child follows it, and its subtree ends at `next`.
  struct Node {
    Bounds<T> bounds;
    int32_t next, first_slot, parent;
    uint32_t open;  // a leaf's undecided boxes as bits; otherwise the children that have any
  };
  struct Home {
    int32_t leaf, slot;
  };

  // Returns the node after the new subtree. A subtree has no more nodes than items.
  int64_t build(int64_t node, int64_t begin, int64_t end, int64_t parent = -1) const {
    Item low = items_[begin], high = low;
    for (int64_t i = begin; i < end; ++i) {
      for (int k = 0; k < 4; ++k) {
        low.key[k] = lesser(low.key[k], items_[i].key[k]);
        high.key[k] = greater(high.key[k], items_[i].key[k]);
      }
    }
    int64_t next = node + 1;
    uint32_t open = 2;
    if (end - begin <= kLeaf) {
      open = ~0u >> (kLeaf - (end - begin));
      for (int64_t i = begin; i < end; ++i) {
        const T* key = items_[i].key;
        table_.set(i, {key[0], key[1], key[2], key[3]});
        homes_[items_[i].at] = {int32_t(node), int32_t(i)};
      }
    } else {
      int axis = 0;
      for (int k = 1; k < 4; ++k) {
        if (high.key[k] - low.key[k] > high.key[axis] - low.key[axis]) axis = k;
      }
      const int64_t middle = begin + ceil_div(end - begin, 2 * kLeaf) * kLeaf;
      std::nth_element(items_ + begin, items_ + middle, items_ + end,
                       [=](const Item& p, const Item& q) { return p.key[axis] < q.key[axis]; });
      next = build(build(next, begin, middle, node), middle, end, node);
    }
    const Bounds<T> bounds{low.key[0], low.key[1], high.key[2], high.key[3]};
    nodes_[node] = {bounds, int32_t(next), int32_t(begin), int32_t(parent), open};
    return next;
  }

  void retire(int64_t at) const {
    Node* node = nodes_ + homes_[at].leaf;
    node->open &= ~(1u << (homes_[at].slot - node->first_slot));
    while (node->open == 0 && node->parent >= 0) {
      node = nodes_ + node->parent;
      --node->open;
    }
  }

  template <class Visit>
  void for_neighbours(int64_t root, const Bounds<T>& own, const Visit& visit) const {
    for (int64_t index = root; index < nodes_[root].next;) {
      const Node& node = nodes_[index];
      if (node.open == 0 || own.apart(node.bounds)) {
        index = node.next;
      } else if (++index == node.next) {
        const int64_t first = node.first_slot;
        for (uint32_t bits = near_in_leaf(node, own); bits; bits &= bits - 1) {
          visit(items_[first + __builtin_ctz(bits)].at);
        }
      }
    }
  }

  uint32_t near_in_leaf(const Node& leaf, const Bounds<T>& own) const {
    uint32_t bits = 0;
    // A short leaf must not read on into the next group, which another thread may be writing.
    if (leaf.open >> (kLeaf - 1) == 0 && contest_.groups) {
      for (uint32_t rest = leaf.open; rest; rest &= rest - 1) {
        const int k = __builtin_ctz(rest);
        bits |= uint32_t(!own.apart(table_[leaf.first_slot + k])) << k;
      }
      return bits;
    }
    simd([&](auto) { bits = near_bits(table_, leaf.first_slot, kLeaf, own); });
    return bits & leaf.open;
  }

  const Context& ctx_;
  Contest<T, C> contest_;
  uint8_t* suppressed_;
  BoundsTable<T> table_;
  Item* items_;
  Node* nodes_;
  Home* homes_;
};

// Sets `suppressed[row]`, which starts as zeros.
template <class T, int C>
void suppress(Context& ctx, const Contest<T, C>& contest, uint8_t* suppressed) {
  const GreedySearch<T, C> search(ctx, contest, suppressed);
  const int64_t n = contest.n, step = contest.groups ? 1024 : n;
  // A task decides the groups that start in its range.
  parallel_tasks(ctx, ceil_div(n, step), [&](int64_t task, int) {
    PairQueue<T, C> queue;
    for (int64_t begin = task * step; begin < lesser(task * step + step, n); ++begin) {
      if (begin > 0 && contest.group(begin - 1) == contest.group(begin)) continue;
      int64_t end = begin + 1;
      while (end < n && contest.group(end) == contest.group(begin)) ++end;
      search.decide_group(begin, end, queue);
      begin = end - 1;
    }
  });
}

}  // namespace vx::cpu::boxes
