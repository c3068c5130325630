"""Convolution on the CPU: a thread owns a tile of output rows, and runs micro-kernels over it."""

from codegen.conv.isa import ISAS, Avx512Bf16
from codegen.conv.microkernels import microkernels

_PLAN = """
    constexpr int64_t kTileRows = 256;

    // A plan holds, for each tile, where each of its K pair lists starts and where the last ends.
    // The lists follow, with spare entries after each tile's.
    struct Tiles {
      int64_t rows, volume, count;

      explicit Tiles(In<int32_t> table)
          : rows(table.dim(0)), volume(table.dim(1)), count(ceil_div(rows, kTileRows)) {}
      int64_t size(int64_t tile) const { return lesser(kTileRows, rows - tile * kTileRows); }
    };

    // Where each tile's lists begin in the plan, then the plan's size.
    inline std::vector<int64_t> tile_starts(Context& ctx, In<int32_t> table, int64_t inputs) {
      const Tiles tiles(table);
      std::vector<int64_t> starts(tiles.count + 1, tiles.count * (tiles.volume + 1));
      for_each(ctx, tiles.count, [=, sizes = starts.data() + 1](int64_t tile) {
        const int32_t* entries = table + tile * kTileRows * tiles.volume;
        int32_t live = 0;
        for (int64_t j = 0; j < tiles.size(tile) * tiles.volume; ++j) {
          live += uint32_t(entries[j]) < uint32_t(inputs);
        }
        sizes[tile] = live + kSparePairs;
      }, 16);
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      return starts;
    }
"""

_OPERANDS = """
    template <class T>
    const Wide<T>* widened(Context& ctx, In<T> values) {
      if constexpr (std::is_same_v<T, Wide<T>>) {
        return values;
      } else {
        float* wide = ctx.scratch<float>(values.numel());
        for_each(ctx, values.numel(), [=](int64_t i) { wide[i] = float(values[i]); });
        return wide;
      }
    }

    // The output channels of each group, cut into panels as wide as the micro-kernels.
    template <class W>
    struct Panels {
      MicroKernels<W> kernels;
      int64_t volume, depth, columns, width, per_group, count;

      // With `paired`, a step along the depth covers two bfloat16 channels.
      explicit Panels(const Ints& shape, bool paired = false)
          : kernels(best_width(choices(paired), shape[3])), volume(shape[0]),
            depth(shape[2] >> paired), columns(shape[3]), width(kernels.width),
            per_group(ceil_div(columns, width)), count(shape[1] * per_group) {}
      static std::vector<MicroKernels<W>> choices(bool paired) {
        if constexpr (std::is_same_v<W, double>) {
          return double_kernels();
        } else {
          return paired ? bfloat16_pair_kernels() : float_kernels();
        }
      }
      int64_t group(int64_t panel) const { return panel / per_group; }
      int64_t first(int64_t panel) const { return panel % per_group * width; }
      int64_t channel(int64_t panel) const { return group(panel) * columns + first(panel); }
      int64_t used(int64_t panel) const { return lesser(width, columns - first(panel)); }
      // Packed weights are [panel][offset][input channel][column].
      int64_t at(int64_t panel, int64_t k) const { return (panel * volume + k) * depth * width; }
      int64_t size() const { return at(count, 0); }
    };

    template <class From, class To>
    void copy_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
                   int64_t columns) {
      simd([=](auto) {
        with_constant<16>(columns, [&](auto columns) {
          for (int64_t r = 0; r < rows; ++r) {
            const From* __restrict source = from + r * from_stride;
            To* __restrict target = to + r * to_stride;
            for (int64_t c = 0; c < columns; ++c) target[c] = To(source[c]);
          }
        });
      });
    }
"""

HELPERS = (
    microkernels("float_kernels", [isa("float") for isa in ISAS]),
    microkernels("double_kernels", [isa("double") for isa in ISAS]),
    microkernels("bfloat16_pair_kernels", [Avx512Bf16("float")], gradients=False),
    _PLAN,
    _OPERANDS,
)

PLAN_SIZE = "return tile_starts(ctx, table, inputs).back();"

PLAN = """
    const Tiles tiles(table);
    const std::vector<int64_t> starts = tile_starts(ctx, table, inputs);
    parallel_tasks(ctx, tiles.count, [&](int64_t tile, int) {
      const int64_t volume = tiles.volume, rows = tiles.size(tile);
      const uint32_t limit = uint32_t(inputs);
      int64_t* const words = plan;
      int64_t* lists = words + tile * (volume + 1);
      int64_t at = starts[tile];
      for (int64_t k = 0; k < volume; ++k) {
        lists[k] = at;
        const int32_t* column = table + tile * kTileRows * volume + k;
        _Pragma("GCC unroll 4")
        for (int64_t r = 0; r < rows; ++r) {
          const int32_t input = column[r * volume];
          words[at] = make_pair(input, r);
          at += uint32_t(input) < limit;
        }
      }
      lists[volume] = at;
      std::fill_n(words + at, kSparePairs, 0);
    });
"""

CONVOLVE = """
    using W = Wide<T>;
    const Tiles tiles(table);
    const bool paired = std::is_same_v<T, BFloat16> && active_isa == Isa::avx512bf16 &&
                        shape[2] % 2 == 0 && uintptr_t(features.data) % sizeof(W) == 0;
    const Panels<W> panels(shape, paired);
    const int64_t depth = panels.depth, width = panels.width, volume = tiles.volume;
    const int64_t stride = features.dim(1) >> paired;
    const W* in = paired ? reinterpret_cast<const W*>(features.data) : widened(ctx, features);
    W* packed = ctx.scratch<W>(panels.size() + ctx.threads * kTileRows * width);
    const Split channels(ctx, panels.count * depth, 1 + 4 * kGrain / (volume * width));
    parallel_ranges(ctx, channels, [&](int64_t, int64_t begin, int64_t end) {
      const int64_t step = strides[3];
      for (int64_t line = begin; line < end; ++line) {
        const int64_t panel = line / depth, c = line % depth, used = panels.used(panel);
        const T* corner = weight + panels.group(panel) * strides[1] + panels.first(panel) * step;
        for (int64_t k = 0; k < volume; ++k) {
          const T* from = corner + k * strides[0] + (c << paired) * strides[2];
          W* to = packed + panels.at(panel, k) + c * width;
          if (paired) {
            for (int64_t j = 0; j < used; ++j) {
              const T pair[] = {from[j * step], from[j * step + strides[2]]};
              memcpy(to + j, pair, sizeof(W));
            }
          } else {
            _Pragma("GCC unroll 4")
            for (int64_t j = 0; j < used; ++j) to[j] = W(from[j * step]);
          }
          std::fill(to + used, to + width, W(0));
        }
      }
    });

    const bool square = depth == width && stride == width && panels.kernels.square[0];
    const auto* kernels = square ? panels.kernels.square : panels.kernels.forward;
    // Where `out` has the layout of the sums, they need no buffer.
    const bool direct = std::is_same_v<T, W> && panels.count == 1 && out.dim(1) == width;
    parallel_tasks(ctx, tiles.count, [&](int64_t tile, int worker) {
      T* corner = out + tile * kTileRows * out.dim(1);
      W* buffer = packed + panels.size() + worker * kTileRows * width;
      W* sums = direct ? reinterpret_cast<W*>(corner) : buffer;
      const int64_t* lists = plan + tile * (volume + 1);
      const int64_t rows = tiles.size(tile);
      for (int64_t panel = 0; panel < panels.count; ++panel) {
        const int64_t channel = panels.channel(panel), used = panels.used(panel);
        std::fill_n(sums, rows * width, W(0));
        if (bias) copy_rows(bias + channel, 0, sums, width, rows, used);
        const W* source = in + panels.group(panel) * depth;
        for (int64_t k = 0; k < volume; ++k) {
          if (lists[k] == lists[k + 1]) continue;
          panels.kernels.cover(lists[k + 1] - lists[k], [&](int height, int blocks, int first) {
            kernels[height - 1](source, stride, plan + lists[k] + first, blocks, depth,
                                packed + panels.at(panel, k), sums);
          });
        }
        if (!direct) copy_rows<W>(sums, width, corner + channel, out.dim(1), rows, used);
      }
    });
"""

WEIGHT_GRADIENT = """
    using W = Wide<T>;
    const Tiles tiles(table);
    const Panels<W> panels(shape);
    const int64_t depth = panels.depth, width = panels.width, volume = tiles.volume;
    const int64_t size = panels.size();
    const W* in = widened(ctx, features);
    // The chunks of rows follow from the sizes alone. Threads also share out the offsets, which
    // changes no sum.
    const int64_t chunks = std::clamp<int64_t>(lesser(tiles.count / 32, (1 << 22) / size), 1, 32);
    const int64_t parts = lesser(volume, ctx.threads / std::gcd(chunks, int64_t(ctx.threads)));
    W* partial = ctx.scratch<W>(chunks * size + ctx.threads * kTileRows * width);
    fill_bytes(ctx, partial, 0, (chunks * size + ctx.threads * kTileRows * width) * sizeof(W));

    // Each part takes a run of offsets with about the same number of pairs.
    std::vector<int64_t> before(volume + 1, 0);
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const int64_t* lists = plan + tile * (volume + 1);
      for (int64_t k = 0; k <= volume; ++k) before[k] += lists[k] - lists[0];
    }
    std::vector<int64_t> part_of(volume);
    for (int64_t k = 0; k < volume; ++k) {
      part_of[k] = (before[k] + before[k + 1]) * parts / (2 * before[volume] + 1);
    }

    parallel_tasks(ctx, chunks * parts, [&](int64_t task, int worker) {
      const int64_t chunk = task / parts, part = task % parts;
      W* rows = partial + chunks * size + worker * kTileRows * width;
      const int64_t end = tiles.count * (chunk + 1) / chunks;
      for (int64_t panel = 0; panel < panels.count; ++panel) {
        const W* source = in + panels.group(panel) * depth;
        for (int64_t tile = tiles.count * chunk / chunks; tile < end; ++tile) {
          const int64_t* lists = plan + tile * (volume + 1);
          const T* corner = grad + tile * kTileRows * grad.dim(1) + panels.channel(panel);
          copy_rows(corner, grad.dim(1), rows, width, tiles.size(tile), panels.used(panel));
          for (int64_t k = 0; k < volume; ++k) {
            if (part_of[k] != part || lists[k] == lists[k + 1]) continue;
            W* sums = partial + chunk * size + panels.at(panel, k);
            panels.kernels.cover(depth, [&](int height, int blocks, int64_t first) {
              panels.kernels.gradient[height - 1](source + first, features.dim(1), plan + lists[k],
                                                  blocks, lists[k + 1] - lists[k], rows,
                                                  sums + first * width);
            });
          }
        }
      }
    });

    parallel_tasks(ctx, panels.count * volume, [&](int64_t task, int) {
      const int64_t panel = task / volume, k = task % volume;
      W* total = partial + panels.at(panel, k);
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        const W* next = total + chunk * size;
        for (int64_t j = 0; j < depth * width; ++j) total[j] += next[j];
      }
      T* corner = out + (k * shape[1] + panels.group(panel)) * depth * panels.columns;
      copy_rows<W>(total, width, corner + panels.first(panel), panels.columns, depth,
                   panels.used(panel));
    });
"""
