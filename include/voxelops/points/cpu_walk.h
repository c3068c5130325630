// The way of a few probes through a tree.
#pragma once

#include <voxelops/cpu/bits.h>
#include <voxelops/points/cpu_lists.h>

#include <utility>

namespace vx::cpu::points {

// Offers the list those of the first `count` scores that can enter it.
template <class Tag, class T, class List>
VX_FN void offer_leaf(Tag isa, List& list, const T* scores, const int32_t* rows, int count) {
  const Found<T> limit = list.limit(scores, count);
  uint32_t bits = mask_of<kLeaf>(isa, [&](int j) { return Found<T>{scores[j], rows[j]} < limit; });
  bits &= uint32_t((uint64_t(1) << count) - 1);
  if (bits) list.offer(bits, scores, rows);
}

template <class Tag>
VX_FN void offer_leaf(Tag, Nearest& list, const float* scores, const int32_t* rows, int count) {
  list.take_best(scores, rows, count);
}

// One probe's way to the leaves that could improve its list, the most promising child of each node
// first. It stands before a node, which is to be opened, or a leaf, which is to be visited.
template <class T, class Probe>
class Walk {
 public:
  void start(const Probe& probe) {
    probe_ = probe, depth_ = -1, child_ = 0;
    narrow(Found<T>::none());
  }

  // After `advance`.
  bool at_leaf() const { return child_ == 0; }

  VX_FN void prefetch_node(const Tree<T>& tree) const {
    const char* node = reinterpret_cast<const char*>(tree.nodes + child_);
    for (size_t at = 0; at < sizeof(Node<T>); at += 64) __builtin_prefetch(node + at);
  }

  VX_FN void open(const Tree<T>& tree) {
    const Node<T>* __restrict node = tree.nodes + child_;
    Frame* __restrict frame = frames_ + ++depth_;
    const Probe probe = probe_;
    VX_LANES
    for (int j = 0; j < kFan; ++j) {
      const T score = frame->scores[j] = probe.score(node->extent(j));
      frame->turns[j] = (urgency<T>({score, node->least[j]}, probe.by_row) & -kFan) | j;
    }
    frame->node = node, frame->from = 0;
  }

  VX_FN void prefetch_leaf(const Tree<T>& tree) const {
    for (int i = 0; i <= kLeaf; i += 64 / sizeof(T)) {
      for (const T* axis : {tree.x, tree.y, tree.z}) __builtin_prefetch(axis + begin_ + i);
      __builtin_prefetch(tree.rows + begin_ + i);
    }
  }

  template <class Tag, class List>
  VX_FN void visit(Tag isa, const Tree<T>& tree, List& list) {
    const T *x = tree.x + begin_, *y = tree.y + begin_, *z = tree.z + begin_;
    const Probe probe = probe_;
    alignas(32) T scores[kLeaf];
    VX_LANES
    for (int i = 0; i < kLeaf; ++i) scores[i] = probe.score(Point<T>{x[i], y[i], z[i]});
    offer_leaf(isa, list, scores, tree.rows + begin_, size_);
    narrow(list.worst);
  }

  // Moves to the next child that could hold a point below `worst`, if there is one.
  template <class Tag>
  VX_FN bool advance(Tag isa, const Found<T> worst) {
    const int32_t last = last_;
    for (int depth = depth_; depth >= 0;) {
      Frame& frame = frames_[depth];
      const int32_t from = frame.from, *turns = frame.turns;
      if (!mask_of<kFan>(isa, [=](int j) { return (from <= turns[j]) & (turns[j] <= last); })) {
        --depth;
        continue;
      }
      uint32_t ahead = UINT32_MAX;
      VX_LANES
      for (int j = 0; j < kFan; ++j) ahead = lesser(ahead, uint32_t(turns[j] - from));
      const int32_t turn = from + int32_t(ahead), j = turn & (kFan - 1);
      frame.from = turn + 1;
      const Node<T>& node = *frame.node;
      // Urgencies are rounded, so only a child as urgent as `worst` needs the exact comparison.
      if (turn > last - kFan && !(Found<T>{frame.scores[j], node.least[j]} < worst)) continue;
      depth_ = depth, child_ = node.child[j], begin_ = node.begin[j], size_ = node.end[j] - begin_;
      return true;
    }
    return false;
  }

 private:
  struct Frame {
    alignas(32) T scores[kFan];
    int32_t turns[kFan];  // each child's urgency, with its number in the low bits
    const Node<T>* node;
    int32_t from;  // earlier turns have been taken
  };

  VX_FN void narrow(const Found<T> worst) {
    const uint32_t never = urgency(Found<T>::none(), probe_.by_row) & -kFan;
    const uint32_t turn = urgency(worst, probe_.by_row) | (kFan - 1);
    last_ = sizeof(T) == 4 || probe_.by_row ? lesser(turn, never - 1) : turn;
  }

  Probe probe_;
  int32_t depth_, child_, begin_, size_;
  int32_t last_;  // no child of a later turn can improve the list
  Frame frames_[kMaxDepth];
};

constexpr int kGroup = 16;

// Fills the lists of up to kGroup probes. Each step of a walk waits for the one before and for
// memory, so the walks take their steps in turns, and the processor overlaps them.
template <class Tag, class T, class ProbeAt, class List>
VX_FN void walk(Tag isa, const Tree<T>& tree, int count, const ProbeAt& probe_at, List* lists) {
  Walk<T, decltype(probe_at(0))> walks[kGroup];
  // The walks that stand before a node, and before a leaf.
  int16_t opening[kGroup], visiting[kGroup];
  int opens = count, visits = 0;
  for (int16_t i = 0; i < count; ++i) walks[opening[i] = i].start(probe_at(i));
  const auto advance = [&](const int16_t* from, int n) {
    for (int at = 0; at < n; ++at) {
      const int16_t i = from[at];
      if (!walks[i].advance(isa, lists[i].worst)) continue;
      opening[opens] = visiting[visits] = i;
      opens += !walks[i].at_leaf(), visits += walks[i].at_leaf();
    }
  };
  while (opens + visits) {
    while (const int n = std::exchange(opens, 0)) {
      for (int at = 0; at < n; ++at) walks[opening[at]].prefetch_node(tree);
      for (int at = 0; at < n; ++at) walks[opening[at]].open(tree);
      advance(opening, n);
    }
    const int n = std::exchange(visits, 0);
    for (int at = 0; at < n; ++at) walks[visiting[at]].prefetch_leaf(tree);
    for (int at = 0; at < n; ++at) walks[visiting[at]].visit(isa, tree, lists[visiting[at]]);
    advance(visiting, n);
  }
}

}  // namespace vx::cpu::points
