// What a search looks for, and where its results go.
//
// A search keeps the k points of least (score, row). A probe gives the score of a point, infinite
// if it is not wanted, and a score that no point within an extent is below. If `by_row`, all that
// it wants score 0. A set of probes has one `at` each of its rows.
#pragma once

#include <voxelops/points/clouds.h>

namespace vx {

template <class T>
struct Found {
  T score;
  int32_t row;

  // Nothing with an infinite score is below this.
  static VX_FN Found none() { return {kInfinity<T>, 0}; }
  VX_FN bool operator<(const Found& other) const {
    return (score < other.score) | ((score == other.score) & (row < other.row));
  }
};

// The order in which to visit parts of a tree, in 31 bits: it never falls as `Found` rises.
template <class T>
VX_FN uint32_t urgency(const Found<T>& found, bool by_row) {
  const uint32_t rank = found.row | -uint32_t(found.score != 0) >> 1;
  return bit_cast<uint32_t>(float(found.score)) | (rank & -uint32_t(by_row));
}

// [queries, k] each. The scores may be null.
template <class T>
struct Results {
  T* scores;
  int64_t* rows;
  int64_t k;
  bool root;

  VX_FN void store(int64_t at, const Found<T>& found, int32_t base) const {
    if (scores) scores[at] = root ? std::sqrt(found.score) : found.score;
    rows[at] = found.score < kInfinity<T> ? found.row - base : -1;
  }
};

// The distances that count. A Euclidean one is held as its square.
template <class T>
struct Shell {
  int norm;  // 1, 2, or 0 for the greatest difference
  T inner, outer;
  T centre;  // 0 if that distance counts whatever `inner` is, else negative
  bool by_row;
};

// With `Euclidean`, the norm is known to the compiler.
template <class T, bool Euclidean>
struct Ball : Shell<T> {
  Point<T> from;

  // A length so far, and one more axis. NaN stays.
  VX_FN T extend(T total, T difference) const {
    if (Euclidean) return total + difference * difference;
    const T size = std::fabs(difference);
    const T sum = total + size * (this->norm == 2 ? size : T(1));
    return this->norm != 0 ? sum : (size > total) | (size != size) ? size : total;
  }

  VX_FN T length(const Point<T>& v) const {
    return Euclidean ? squared_length(v) : extend(extend(extend(0, v.x), v.y), v.z);
  }

  VX_FN T score(T distance) const {
    const bool past = (distance >= this->inner) | (distance == this->centre);
    return capped(distance, past);
  }

  VX_FN T score(const Point<T>& point) const { return score(length(point - from)); }
  VX_FN T score(const Extent<T>& extent) const { return capped(length(extent.gap(from)), true); }

 private:
  // In bits, since a compiler turns choices into branches that keep a loop from becoming vectors.
  VX_FN T capped(T distance, bool wanted) const {
    const BitsOf<T> kept = -BitsOf<T>(wanted & (distance < this->outer));
    const BitsOf<T> own = bit_cast<BitsOf<T>>(distance) & (BitsOf<T>(this->by_row) - 1);
    return bit_cast<T>((own & kept) | (bit_cast<BitsOf<T>>(kInfinity<T>) & ~kept));
  }
};

template <class T, bool Euclidean>
struct Balls : Clouds<T> {
  Shell<T> shell;

  VX_FN Ball<T, Euclidean> at(int64_t row) const { return {shell, this->point(row)}; }
};

}  // namespace vx
