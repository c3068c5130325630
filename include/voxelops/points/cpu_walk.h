// The way of a few probes through a tree.
#pragma once

#include <voxelops/points/cpu_lists.h>

#include <array>
#include <utility>

namespace vx::cpu::points {

// Offers the list those of the first `count` scores that can enter it.
template <class T, class List>
VX_FN void offer_leaf(List& list, const T* scores, const int32_t* rows, int count) {
  static constexpr auto kBits = [] {
    std::array<uint32_t, kLeaf> bits{};
    for (int j = 0; j < kLeaf; ++j) bits[j] = 1u << j;
    return bits;
  }();
  const Found<T> limit = list.limit(scores, count);
  uint32_t bits = 0;
  VX_LANES
  for (int j = 0; j < kLeaf; ++j)
    bits |= -uint32_t(Found<T>{scores[j], rows[j]} < limit) & kBits[j];
  bits &= uint32_t((uint64_t(1) << count) - 1);
  if (bits) list.offer(bits, scores, rows);
}

// One probe's way to the leaves that could improve its list, the most promising child of each node
// first. It stands before a node, which is to be opened, or a leaf, which is to be visited.
template <class T, class Probe>
class Walk {
 public:
  void start(const Probe& probe) { probe_ = probe, depth_ = -1, child_ = 0; }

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
    frame->node = node;
    frame->next = first_from(frame->turns, 0);
  }

  VX_FN void prefetch_leaf(const Tree<T>& tree) const {
    for (int i = 0; i <= kLeaf; i += 64 / sizeof(T)) {
      for (const T* axis : {tree.x, tree.y, tree.z}) __builtin_prefetch(axis + begin_ + i);
      __builtin_prefetch(tree.rows + begin_ + i);
    }
  }

  template <class List>
  VX_FN void visit(const Tree<T>& tree, List& list) const {
    const T *x = tree.x + begin_, *y = tree.y + begin_, *z = tree.z + begin_;
    const Probe probe = probe_;
    alignas(32) T scores[kLeaf];
    VX_LANES
    for (int i = 0; i < kLeaf; ++i) scores[i] = probe.score(Point<T>{x[i], y[i], z[i]});
    offer_leaf(list, scores, tree.rows + begin_, size_);
  }

  // Moves to the next child that could hold a point below `worst`, if there is one.
  VX_FN bool advance(const Found<T> worst) {
    // No child of a turn after the last can.
    const uint32_t never = urgency(Found<T>::none(), probe_.by_row) & -kFan;
    const uint32_t turn = urgency(worst, probe_.by_row) | (kFan - 1);
    const uint32_t last = sizeof(T) == 4 || probe_.by_row ? lesser(turn, never - 1) : turn;
    for (int depth = depth_;;) {
      Frame& frame = frames_[depth];
      if (frame.next > last) {
        if (--depth < 0) return false;
        continue;
      }
      const int j = frame.next % kFan;
      frame.next = first_from(frame.turns, frame.next + 1);
      const Node<T>& node = *frame.node;
      if (!(Found<T>{frame.scores[j], node.least[j]} < worst)) continue;
      depth_ = depth, child_ = node.child[j], begin_ = node.begin[j], size_ = node.end[j] - begin_;
      return true;
    }
  }

 private:
  struct Frame {
    alignas(32) T scores[kFan];
    uint32_t turns[kFan];  // each child's urgency, with its number in the low bits
    const Node<T>* node;
    uint32_t next;  // the least turn that has not been taken
  };

  // The least turn from that one on. Turns have 31 bits, and the result has 32 if there is none.
  static VX_FN uint32_t first_from(const uint32_t* turns, uint32_t from) {
    uint32_t ahead = UINT32_MAX;
    VX_LANES
    for (int j = 0; j < kFan; ++j) ahead = lesser(ahead, turns[j] - from);
    return (ahead + from) | (ahead & 1u << 31);
  }

  Probe probe_;
  int32_t depth_, child_, begin_, size_;
  Frame frames_[kMaxDepth];
};

constexpr int kGroup = 16;

// Fills the lists of up to kGroup probes. Each step of a walk waits for the one before and for
// memory, so the walks take their steps in turns, and the processor overlaps them.
template <class T, class ProbeAt, class List>
VX_FN void walk(const Tree<T>& tree, int count, const ProbeAt& probe_at, List* lists) {
  Walk<T, decltype(probe_at(0))> walks[kGroup];
  // The walks that stand before a node, and before a leaf.
  int16_t opening[kGroup], visiting[kGroup];
  int opens = count, visits = 0;
  for (int16_t i = 0; i < count; ++i) walks[opening[i] = i].start(probe_at(i));
  const auto advance = [&](const int16_t* from, int n) {
    for (int at = 0; at < n; ++at) {
      const int16_t i = from[at];
      if (!walks[i].advance(lists[i].worst)) continue;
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
    for (int at = 0; at < n; ++at) walks[visiting[at]].visit(tree, lists[visiting[at]]);
    advance(visiting, n);
  }
}

}  // namespace vx::cpu::points
