// A tree of extents over each cloud, eight children to a node.
//
// Sets are cut across the middle of their longest side, which suits uneven density and sheds an
// outlier in one step. Coincident points are cut by row, so that a search can prune among them.
#pragma once

#include <voxelops/points/clouds.h>

namespace vx::cpu::points {

// Put before a short loop of fixed length, so that it becomes vector code and is not unrolled.
#define VX_LANES _Pragma("GCC unroll 1")

constexpr int kFan = 8, kMaxLeaf = 64;
// From this depth on sets are cut at their median, so no tree is deeper than kMaxDepth.
constexpr int kFreeDepth = 16, kMaxDepth = 32;

template <class T>
struct alignas(32) Node {
  T low[3][kFan], high[3][kFan];
  int32_t begin[kFan], end[kFan];  // slots
  int32_t least[kFan];             // the lowest row
  int32_t child[kFan];             // a node, or 0 for a leaf

  VX_FN Extent<T> extent(int j) const {
    return {{low[0][j], low[1][j], low[2][j]}, {high[0][j], high[1][j], high[2][j]}};
  }
};

// A cloud's finite points fill the first `size` slots, leaf after leaf, and the others follow in
// `rows`. It is safe to read kMaxLeaf slots from the start of any leaf.
template <class T>
struct Tree {
  T *x, *y, *z;
  int32_t* rows;
  int32_t size;
  std::vector<Node<T>> nodes;
};

template <class T>
class TreeBuilder {
 public:
  // x, y, z, and the bits of the row.
  typedef T Item __attribute__((vector_size(4 * sizeof(T)), aligned(16)));
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

  TreeBuilder(Tree<T>& tree, void* items, void* spare, int leaf)
      : tree_(tree),
        items_(static_cast<Item*>(items)),
        spare_(static_cast<Item*>(spare)),
        leaf_(leaf) {}

  void build(const Clouds<T>& clouds, int32_t begin, int32_t end) {
    int32_t size = 0, last = end - begin;
    std::fill_n(tree_.rows + last, kMaxLeaf, 0);
    for (int32_t row = begin; row < end; ++row) {
      const Point<T> p = clouds.point(row);
      items_[size] = Item{p.x, p.y, p.z, bit_cast<T>(Bits(row))};
      p.is_finite() ? ++size : tree_.rows[--last] = row;
    }
    tree_.size = size;
    for (T* axis : {tree_.x, tree_.y, tree_.z}) std::fill_n(axis + size, kMaxLeaf, T(0));
    tree_.nodes.reserve(size / (2 * leaf_) + 1);
    grow(measured(0, size, items_), 0);
  }

 private:
  struct Set {
    Item low, high;
    int32_t begin, end;

    int32_t size() const { return end - begin; }
  };

  // The set of the items at `from`, which are copied to their slots on the way.
  Set measured(int32_t begin, int32_t end, const Item* from) {
    const Item far = Item{} + kInfinity<T>;
    Item low = far, high = -far, low2 = far, high2 = -far;
    Item* to = items_ + begin;
    const int32_t size = end - begin;
    for (int32_t i = 0; i < size; i += 2) {
      const int32_t next = lesser(i + 1, size - 1);
      const Item a = from[i], b = from[next];
      to[i] = a, to[next] = b;
      low = low < a ? low : a, high = high > a ? high : a;
      low2 = low2 < b ? low2 : b, high2 = high2 > b ? high2 : b;
    }
    return {low < low2 ? low : low2, high > high2 ? high : high2, begin, end};
  }

  // Leaves the lower part in `set` and returns the upper one.
  Set cut(Set& set, bool evenly) {
    const Item sides = set.high - set.low;
    const int wider = sides[1] > sides[0], axis = sides[2] > sides[wider] ? 2 : wider;
    const int32_t begin = set.begin, end = set.end;
    Item *lower = items_ + begin, *upper = spare_, *const stop = items_ + end;
    int32_t middle = begin + set.size() / 2;
    const T plane = set.low[axis] / 2 + set.high[axis] / 2;
    const bool divides = set.low[axis] <= plane && plane < set.high[axis];
    if (divides && !evenly) {
      for (const Item* at = lower; at < stop; ++at) {
        const bool above = reinterpret_cast<const T*>(at)[axis] > plane;
        *lower = *upper = *at;
        upper += above, lower += !above;
      }
      middle = int32_t(lower - items_);
    } else if (sides[axis] > 0) {
      struct Plain {
        T values[4];
      } __attribute__((may_alias))* plain = reinterpret_cast<Plain*>(items_);
      std::nth_element(plain + begin, plain + middle, plain + end,
                       [=](auto& a, auto& b) { return a.values[axis] < b.values[axis]; });
    }
    set = measured(begin, middle, items_ + begin);
    return measured(middle, end, upper > spare_ ? spare_ : items_ + middle);
  }

  // Adds the set's node and all below it, and returns its lowest row.
  int32_t grow(const Set& whole, int depth) {
    Set sets[kFan] = {whole};
    int count = 1;
    for (; count < kFan; ++count) {
      int largest = 0;
      for (int j = 1; j < count; ++j) largest = sets[j].size() > sets[largest].size() ? j : largest;
      if (sets[largest].size() <= leaf_) break;
      sets[count] = cut(sets[largest], depth >= kFreeDepth);
    }
    const size_t place = tree_.nodes.size();
    tree_.nodes.emplace_back();
    Node<T> node;
    for (int j = 0; j < kFan; ++j) {
      const Set set = j < count ? sets[j] : measured(0, 0, items_);
      for (int axis = 0; axis < 3; ++axis) {
        node.low[axis][j] = set.low[axis], node.high[axis][j] = set.high[axis];
      }
      node.begin[j] = set.begin, node.end[j] = set.end;
      node.child[j] = set.size() > leaf_ ? int32_t(tree_.nodes.size()) : 0;
      node.least[j] = node.child[j] ? grow(set, depth + 1) : store(set);
    }
    tree_.nodes[place] = node;
    return *std::min_element(node.least, node.least + kFan);
  }

  int32_t store(const Set& leaf) {
    int32_t least = int32_t(kMaxRows);
    for (int32_t slot = leaf.begin; slot < leaf.end; ++slot) {
      const Item item = items_[slot];
      const int32_t row = int32_t(bit_cast<Bits>(T(item[3])));
      tree_.x[slot] = item[0], tree_.y[slot] = item[1], tree_.z[slot] = item[2];
      least = lesser(least, tree_.rows[slot] = row);
    }
    return least;
  }

  Tree<T>& tree_;
  Item *items_, *spare_;
  int leaf_;
};

template <class T>
using Forest = std::vector<Tree<T>>;

// A leaf has at most `leaf` points.
template <class T>
Forest<T> plant(Context& ctx, const Clouds<T>& clouds, int leaf = 32) {
  const int64_t slots = clouds.rows + clouds.count * kMaxLeaf;
  T *axes = ctx.scratch<T>(3 * slots), *items = ctx.scratch<T>(8 * clouds.rows);
  int32_t* rows = ctx.scratch<int32_t>(slots);
  Forest<T> forest(clouds.count);
  parallel_tasks(ctx, clouds.count, [&](int64_t cloud, int) {
    const int64_t begin = clouds.begin(cloud), first = begin + cloud * kMaxLeaf;
    forest[cloud] = {axes + first, axes + slots + first, axes + 2 * slots + first, rows + first};
    TreeBuilder<T>(forest[cloud], items + 4 * begin, items + 4 * (clouds.rows + begin), leaf)
        .build(clouds, clouds.begin(cloud), clouds.end(cloud));
  });
  return forest;
}

}  // namespace vx::cpu::points
