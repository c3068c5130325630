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
struct alignas(64) Node {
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
  Node<T>* nodes;
  int32_t size, node_count;
};

template <class T>
class TreeBuilder {
 public:
  // x, y, z, and the bits of the row.
  typedef T Item __attribute__((vector_size(4 * sizeof(T)), aligned(16)));
  using Bits = BitsOf<T>;

  TreeBuilder(void* items, void* spare, int leaf)
      : items_(static_cast<Item*>(items)), spare_(static_cast<Item*>(spare)), leaf_(leaf) {}

  void build(const Clouds<T>& clouds, int32_t begin, int32_t end) {
    int32_t size = 0, last = rows_ = end - begin;
    for (int32_t row = begin; row < end; ++row) {
      const Point<T> p = clouds.point(row);
      items_[p.is_finite() ? size++ : --last] = Item{p.x, p.y, p.z, bit_cast<T>(Bits(row))};
    }
    size_ = size;
    nodes_.reserve(size / (2 * leaf_) + 1);
    grow(measured(0, size, items_), 0);
  }

  int32_t size() const { return size_; }
  int32_t node_count() const { return int32_t(nodes_.size()); }

  void store(const Tree<T> tree) const {
    for (int32_t slot = 0; slot < rows_; ++slot) {
      const Item item = items_[slot];
      tree.x[slot] = item[0], tree.y[slot] = item[1], tree.z[slot] = item[2];
      tree.rows[slot] = row_of(item);
    }
    for (T* axis : {tree.x, tree.y, tree.z}) std::fill_n(axis + size_, kMaxLeaf, T(0));
    std::fill_n(tree.rows + rows_, kMaxLeaf, 0);
    std::copy(nodes_.begin(), nodes_.end(), tree.nodes);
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
    const size_t place = nodes_.size();
    nodes_.emplace_back();
    Node<T> node;
    for (int j = 0; j < kFan; ++j) {
      const Set set = j < count ? sets[j] : measured(0, 0, items_);
      for (int axis = 0; axis < 3; ++axis) {
        node.low[axis][j] = set.low[axis], node.high[axis][j] = set.high[axis];
      }
      node.begin[j] = set.begin, node.end[j] = set.end;
      node.child[j] = set.size() > leaf_ ? node_count() : 0;
      node.least[j] = node.child[j] ? grow(set, depth + 1) : least_row(set);
    }
    nodes_[place] = node;
    return *std::min_element(node.least, node.least + kFan);
  }

  static int32_t row_of(const Item& item) { return int32_t(bit_cast<Bits>(T(item[3]))); }

  int32_t least_row(const Set& leaf) const {
    int32_t least = int32_t(kMaxRows);
    for (int32_t at = leaf.begin; at < leaf.end; ++at) least = lesser(least, row_of(items_[at]));
    return least;
  }

  Item *items_, *spare_;
  int leaf_;
  int32_t rows_ = 0, size_ = 0;
  std::vector<Node<T>> nodes_;
};

// The trees of a batch in one block of memory, so that a caller can keep them: an entry for each
// cloud and one for the end, then every x, y, z and row, then the nodes.
template <class T>
class Forest {
 public:
  struct Entry {
    int32_t begin, size;
    int64_t first_node;
  };

  Forest(const Parts& clouds, const void* memory)
      : entries(static_cast<Entry*>(const_cast<void*>(memory))),
        head_(head_of(clouds)),
        slots_(slots_of(clouds)) {}

  static int64_t bytes(const Parts& clouds, int64_t nodes) {
    return head_of(clouds) + slots_of(clouds) * (3 * sizeof(T) + 4) + nodes * sizeof(Node<T>);
  }

  // Whether the rows were cut into these same clouds.
  bool serves(const Parts& clouds) const {
    return std::equal(clouds.starts, clouds.starts + clouds.count, entries,
                      [](int32_t begin, const Entry& entry) { return begin == entry.begin; });
  }

  Tree<T> operator[](int64_t cloud) const {
    T* axes = reinterpret_cast<T*>(reinterpret_cast<char*>(entries) + head_);
    int32_t* rows = reinterpret_cast<int32_t*>(axes + 3 * slots_);
    Node<T>* nodes = reinterpret_cast<Node<T>*>(rows + slots_);
    const Entry& entry = entries[cloud];
    const int64_t first = entry.begin + cloud * kMaxLeaf;
    return {axes + first,
            axes + slots_ + first,
            axes + 2 * slots_ + first,
            rows + first,
            nodes + entry.first_node,
            entry.size,
            int32_t(entries[cloud + 1].first_node - entry.first_node)};
  }

  Entry* entries;

 private:
  // Each keeps what follows it on a boundary of 64 bytes.
  static int64_t head_of(const Parts& clouds) {
    return ceil_div((clouds.count + 1) * sizeof(Entry), 64) * 64;
  }
  static int64_t slots_of(const Parts& clouds) {
    return ceil_div(clouds.rows, 16) * 16 + clouds.count * kMaxLeaf;
  }

  int64_t head_, slots_;
};

// A leaf has at most `leaf` points. Points that the caller knows to be unchanged keep their trees.
template <class T>
Forest<T> plant(Context& ctx, const Clouds<T>& clouds, int leaf = 32) {
  const Ints key = forest_key(clouds, leaf);
  if (const void* known = ctx.recall(clouds.values, key)) {
    if (const Forest<T> forest(clouds, known); forest.serves(clouds)) return forest;
  }
  T* items = ctx.scratch<T>(8 * clouds.rows);
  std::vector<TreeBuilder<T>> builders;
  builders.reserve(clouds.count);
  for (int64_t cloud = 0; cloud < clouds.count; ++cloud) {
    const int64_t begin = clouds.begin(cloud);
    builders.emplace_back(items + 4 * begin, items + 4 * (clouds.rows + begin), leaf);
  }
  parallel_tasks(ctx, clouds.count, [&](int64_t cloud, int) {
    builders[cloud].build(clouds, clouds.begin(cloud), clouds.end(cloud));
  });
  std::vector<typename Forest<T>::Entry> entries;
  int64_t nodes = 0;
  for (int64_t cloud = 0; cloud < clouds.count; nodes += builders[cloud++].node_count()) {
    entries.push_back({clouds.begin(cloud), builders[cloud].size(), nodes});
  }
  entries.push_back({int32_t(clouds.rows), 0, nodes});
  const Forest<T> forest(clouds, ctx.remember(clouds.values, key, Forest<T>::bytes(clouds, nodes)));
  std::copy(entries.begin(), entries.end(), forest.entries);
  parallel_tasks(ctx, clouds.count,
                 [&](int64_t cloud, int) { builders[cloud].store(forest[cloud]); });
  return forest;
}

}  // namespace vx::cpu::points
