// ldmatrix and mma. Lane 4g + t is thread t of group g.
#include <cstdio>

#include "floats.h"
#include "lanewise.h"

namespace ptxsim {
namespace {

// Lane 8i + r names row r of matrix i. `mode` is 1 for .trans.
void load_matrices(Warp& warp, const Instr& in, Mask) {
  const Access rows(warp, in, in.width, in.space, 16, Use::Read, kAll >> (32 - 8 * in.width));
  if (rows.space != Space::Shared) fail(Error::Address, "ldmatrix outside shared memory");
  for (int i = 0; i < in.width; ++i) {
    uint16_t matrix[8][8];
    for (int r = 0; r < 8; ++r) std::memcpy(matrix[r], rows.data[8 * i + r], 16);
    uint64_t* to = warp.registers[in.arg[i]].v;
    ALL_LANES(l) {
      const int g = l / 4, pair = l % 4 * 2;
      to[l] = in.mode ? matrix[pair][g] | uint32_t(matrix[pair + 1][g]) << 16
                      : matrix[g][pair] | uint32_t(matrix[g][pair + 1]) << 16;
    }
  }
}

// The values of one register, by lane and position in the word.
template <int PerWord, class T>
void unpack(const Lanes& words, Type type, T (&values)[PerWord][32]) {
  for (int j = 0; j < PerWord; ++j) {
    const int shift = 32 / PerWord * j;
    if constexpr (PerWord == 4) {
      ALL_LANES(l) values[j][l] = extended(words.v[l] >> shift, type);
    } else if (type.kind == Kind::Half) {
      ALL_LANES(l) values[j][l] = half_to_float(words.v[l] >> shift);
    } else {
      const uint32_t kept = type.kind == Kind::Tf32 ? 0xffffe000 : 0xffff0000;
      ALL_LANES(l)
      values[j][l] = from_bits<float>(words.v[l] << (32 - 32 / PerWord - shift) & kept);
    }
  }
}

// Rounds toward zero, as tensor cores are known to. They also drop low bits of each product.
inline uint32_t truncated(double sum) {
  const float nearest = sum;
  const bool too_far = (std::fabs(nearest) > std::fabs(sum)) & (std::fabs(nearest) < INFINITY);
  return sum != sum ? 0x7fffffff : bit_cast<uint32_t>(nearest) - too_far;
}

// D = A x B + C, of `Rows` by 8. `mode` is the number of B's registers, each four words deep.
template <int Rows, int PerWord>
void multiply(Warp& warp, const Instr& in, Mask) {
  using T = std::conditional_t<PerWord == 4, int64_t, double>;
  constexpr int kHalves = Rows / 8, kDepth = 4 * PerWord;
  const bool packed = in.type.kind == Kind::Half;  // two sums in a register
  const Operand *a = in.arg + in.width, *b = a + kHalves * in.mode, *c = b + in.mode;
  totals.tensor_products += Rows * 8 * kDepth * in.mode;
  typedef T Row __attribute__((vector_size(8 * sizeof(T))));
  Row sums[Rows];
  T values[PerWord][32];
  // A lane's sums 0 and 1 are at row g, columns 2t and 2t + 1. Its 2 and 3 are eight rows lower.
  const auto sum = [&](int i, int l) -> T& {
    return reinterpret_cast<T*>(sums)[i / 2 * 64 + 2 * l + i % 2];
  };
  for (int i = 0; i < 2 * kHalves; ++i) {
    const uint64_t* from = warp.get(c[i >> packed]).v;
    if constexpr (PerWord == 4) {
      ALL_LANES(l) sum(i, l) = int32_t(from[l]);
    } else if (packed) {
      ALL_LANES(l) sum(i, l) = half_to_float(from[l] >> i % 2 * 16);
    } else {
      ALL_LANES(l) sum(i, l) = from_bits<float>(from[l]);
    }
  }
  for (int step = 0; step < in.mode; ++step) {
    Row right[kDepth];
    unpack(warp.get(b[step]), in.from, values);
    for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 8
      for (int g = 0; g < 8; ++g) right[k][g] = values[k % PerWord][4 * g + k / PerWord];
    }
    for (int half = 0; half < kHalves; ++half) {
      unpack(warp.get(a[kHalves * step + half]), in.from, values);
      for (int g = 0; g < 8; ++g) {
        Row row = sums[8 * half + g];
#pragma GCC unroll 16
        for (int k = 0; k < kDepth; ++k) row += values[k % PerWord][4 * g + k / PerWord] * right[k];
        sums[8 * half + g] = row;
      }
    }
  }
  for (int i = 0; i < 2 * kHalves; ++i) {
    uint64_t* to = warp.registers[in.arg[i >> packed]].v;
    if constexpr (PerWord == 4) {
      ALL_LANES(l) to[l] = in.sat ? std::clamp<T>(sum(i, l), INT32_MIN, INT32_MAX) : sum(i, l);
    } else if (packed) {
      ALL_LANES(l) to[l] = (i % 2 ? to[l] : 0) | narrow(sum(i, l), in.type) << i % 2 * 16;
    } else {
      ALL_LANES(l) to[l] = truncated(sum(i, l));
    }
  }
}

Handler decode_mma(Opcode& op, Instr& in) {
  int rows = 0, depth = 0;
  if (op.words.empty() || op.types.size() != 4 || op.shape.size() != 4) return nullptr;
  if (std::sscanf(std::string(op.words[0]).c_str(), "m%dn8k%d", &rows, &depth) != 2) return nullptr;
  op.take(op.words[0]);
  if (!op.take("row") || !op.take("col")) return nullptr;
  if (op.types[1].kind != op.types[2].kind || op.types[0].kind != op.types[3].kind) return nullptr;
  in.from = op.types[1];
  in.sat = op.take("satfinite");
  in.width = op.shape[0];
  in.mode = op.shape[2];
  in.tally.unit = Unit::Mma;
  if (depth * in.from.bits != 128 * in.mode || op.shape[1] != rows / 8 * in.mode) return nullptr;
  if (in.from.bits == 8) return rows == 8 ? multiply<8, 4> : multiply<16, 4>;
  if (rows != 16 || in.from.bits == 64) return nullptr;
  return in.from.bits == 16 ? multiply<16, 2> : multiply<16, 1>;
}

}  // namespace

Handler decode_matrix(Opcode& op, Instr& in) {
  if (!op.take("sync") || !op.take("aligned")) return nullptr;
  in.flow = Flow::Collective;
  if (op.name == "mma") return decode_mma(op, in);
  if (op.name != "ldmatrix" || !op.take("m8n8")) return nullptr;
  in.space = op.choose({"shared", "shared::cta"}) < 0 ? Space::Generic : Space::Shared;
  in.width = 1 << std::max(0, op.choose({"x1", "x2", "x4"}));
  in.mode = op.take("trans");
  return load_matrices;
}

}  // namespace ptxsim
