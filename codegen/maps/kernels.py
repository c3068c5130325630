"""The maps' kernels. `maps/cuda.h` launches them, and `maps/cuda_parts.h` has what they call."""

from collections.abc import Iterator

from codegen.core.kernel import Kernel, Loop, Variant, every
from codegen.core.types import AXES, KEYS


class NarrowCoords(Loop):
    """Clamped, so that no stray value wraps into range or becomes padding."""

    on_cpu = True
    arguments = "const int64_t* coords, int32_t* narrow"

    def body(self) -> Iterator[str]:
        yield "narrow[i] = int32_t(lesser<int64_t>(greater<int64_t>(coords[i], -2), INT32_MAX));"


class IndexSites(Loop):
    """Enters each row under its key. A row that is out of range gets the slot that stays empty."""

    variants = every(K=KEYS, D=AXES)
    includes = ("maps/cuda_parts.h",)
    index = "int32_t"
    threads = 128
    arguments = """Sites<K, D> sites, const int32_t* coords, bool check, bool padded,
        SiteIndex<K> index, uint32_t* slot_of, int32_t* findings"""

    def body(self) -> Iterator[str]:
        yield """
            const K key = sites.key(coords + int64_t(i) * (D + 1));
            const bool inside = key != sites.layout.absent;
            if (check && is_stray<D>(coords, i, inside, padded)) {
              atomicMax(findings + kStray, mark_of(i));
            }
            const uint32_t slot = inside ? index.claim(key) : index.count;
            if (slot_of) slot_of[i] = slot;
            if (!inside) return;
            int32_t* row = &index.slots[slot].row;
            if (!check) return void(atomicMax(row, i));

            // Keeping the least row, a key's second row meets its first, whichever comes later.
            const int32_t other = atomicMin(reinterpret_cast<uint32_t*>(row), uint32_t(i));
            if (other >= 0) atomicMax(findings + kRepeated, mark_of(greater(i, other)));
        """


class FindNeighbors(Loop):
    """An entry of a submanifold table. The keys' fields have room for the kernel's reach, so a
    neighbour's key is the site's plus a constant, and one that is out of range matches no row.

    `VOLUME` is that of a kernel with three taps on each axis, or 0 for any kernel.
    """

    VOLUME: int
    variants = every(K=KEYS, VOLUME=(0, 9, 27))
    arguments = """Stencil<K> stencil, SiteIndex<K> index, const uint32_t* slot_of, int32_t rows,
        int32_t* table, const int32_t* findings, int32_t* report"""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.index = "uint32_t" if self.VOLUME else "uint64_t"

    def body(self) -> Iterator[str]:
        yield "if (i < kFindings) report[i] = findings[i];"
        if self.VOLUME:
            yield "const uint32_t m = i / VOLUME, k = i % VOLUME;"
            taps = ["k % 3", "k / 3"] if self.VOLUME == 9 else ["k % 3", "k / 3 % 3", "k / 9"]
        else:
            yield "uint64_t m = i;"
            yield "uint32_t k = uint32_t(stencil.volume.take(m));"
            taps = [*(f"stencil.sizes[{axis}].take(k)" for axis in range(max(AXES) - 1)), "k"]
        yield """
            if (m >= uint32_t(rows)) return;
            const auto site = index.at(slot_of[m]);
            auto key = site.key - stencil.centre;
        """
        for axis, tap in enumerate(taps):
            yield f"key += {tap} * stencil.steps[{axis}];"
        yield "table[i] = site.row == int32_t(m) ? index.row_of(key) : -1;"


class Candidates(Kernel):
    """A thread for each input `i` and each output that it may reach, which `blockIdx.y` counts."""

    def candidate(self) -> Iterator[str]:
        yield """
            const int32_t i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= n) return;
            const int32_t link = blockIdx.y * n + i;
        """


class ReachOutputs(Candidates):
    """Adds an input's outputs to a set, and those that are new to a list that ends at `*last`.

    With `HALVES`, each axis has a kernel of 3 and a stride of 2.
    """

    D: int
    HALVES: bool
    variants = (*every(K=KEYS, D=AXES, HALVES=[False]), *every(K=KEYS, D=[3], HALVES=[True]))
    arguments = """int32_t n, Sites<K, D> sites, const int32_t* coords, Fan<K, D> fan,
        KeySet<K> reached, K* list, int32_t* last, Links links"""

    def body(self) -> Iterator[str]:
        yield from self.candidate()
        yield """
            const int32_t* row = coords + int64_t(i) * (D + 1);
            bool valid = sites.key(row) != sites.layout.absent;
            K key = fan.outputs.layout.field(0, row[0]);
            uint32_t offset = 0, turns = blockIdx.y;
        """
        for axis in range(self.D):
            yield "{"
            yield f"constexpr int a = {axis};"
            yield from self.halved() if self.HALVES else self.reached()
            yield "key |= fan.outputs.layout.field(a + 1, K(out));"
            yield "}"
        yield """
            if (!valid) return void(links.slots[link] = KeySet<K>::kNone);
            const auto claim = reached.claim(key);
            if (claim.fresh) list[atomicAdd(last, 1) + 1] = key;
            links.slots[link] = claim.slot;
            links.offsets[link] = uint16_t(offset);
        """

    def halved(self) -> Iterator[str]:
        yield """
            const uint32_t padded = row[a + 1] + uint32_t(fan.axes[a].padding);
            const uint32_t turn = turns >> a & 1, tap = padded % 2 + 2 * turn;
            const uint32_t out = padded / 2 - turn;
            valid &= (tap < 3) & (out < fan.outputs.bounds[a + 1]);
            offset = offset * 3 + tap;
        """

    def reached(self) -> Iterator[str]:
        yield """
            const Reach& axis = fan.axes[a];
            const uint32_t turn = a == D - 1 ? turns : turns % axis.fan;
            turns /= axis.fan;
            int64_t tap, out;
            axis.start(valid ? row[a + 1] : 0, tap, out);
            tap += turn * axis.tap_step;
            out += turn * axis.out_step;
            valid &= (tap < axis.kernel) & within(out, fan.outputs.bounds[a + 1]);
            offset = offset * uint32_t(axis.kernel) + uint32_t(tap);
        """


class SortRuns(Kernel):
    """A bitonic network with a key in each thread. Only gaps of a warp or more need a barrier."""

    variants = every(K=KEYS)
    threads = 1024
    arguments = "K* list, const int32_t* last"

    def body(self) -> Iterator[str]:
        yield f"static_assert(kRun == {self.threads});"
        yield """
            __shared__ K passing[2][kRun];
            const int32_t count = *last + 1, own = threadIdx.x, i = blockIdx.x * kRun + own;
            if (i - own >= count) return;
            K key = i < count ? list[i] : std::numeric_limits<K>::max(), other;
        """
        side = 0
        for level in range(self.threads.bit_length() - 1):
            for gap in (1 << bit for bit in range(level, -1, -1)):
                # Each merge begins by folding its span, so that all steps sort upwards.
                flip = 2 * gap - 1 if gap == 1 << level else gap
                if gap < 32:
                    yield f"other = __shfl_xor_sync(kAllLanes, key, {flip});"
                else:
                    side = 1 - side
                    yield f"passing[{side}][own] = key;"
                    yield "__syncthreads();"
                    yield f"other = passing[{side}][own ^ {flip}];"
                yield f"key = own & {gap} ? max(key, other) : min(key, other);"
        yield "if (i < count) list[i] = key;"


class MergeRuns(Kernel):
    variants = every(K=KEYS)
    arguments = "const K* list, const int32_t* last, int64_t run, K* merged"

    def body(self) -> Iterator[str]:
        yield "const int32_t count = *last + 1, i = blockIdx.x * blockDim.x + threadIdx.x;"
        yield from self.place()
        yield "if (i < count) merged[place] = key;"

    def place(self) -> Iterator[str]:
        yield """
            if ((i & -32) >= count) return;
            const K key = list[lesser(i, count - 1)];
            const int32_t place = merged_place(list, count, run, i, key);
        """


class NumberOutputs(MergeRuns):
    """The last merge, whose places are the outputs' rows. It also writes what no link will."""

    variants = every(K=KEYS, D=AXES)
    threads = 64
    arguments = """const K* list, const int32_t* findings, int64_t run, KeySet<K> reached,
        KeyLayout<K, D> layout, int32_t* row_at, MapResults out, int32_t* report"""

    def body(self) -> Iterator[str]:
        yield """
            const int32_t count = findings[kFindings] + 1, rows = int32_t(out.table.dim(0));
            const int32_t i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < kFindings) report[i] = i == kNeeded && count > rows ? count : findings[i];
            clear_table(out.table, rows * out.table.dim(1));
            if (count <= i && i < rows) {
              for (int axis = 0; axis <= D; ++axis) out.coords[int64_t(i) * (D + 1) + axis] = -1;
            }
        """
        yield from self.place()
        yield """
            if (i >= count) return;
            row_at[reached.find(key)] = place;
            if (place < rows) layout.unpack(key, out.coords + int64_t(place) * (D + 1));
        """


class LinkInputs(Candidates):
    """Enters an input in its output's row, if that was kept. Of equal inputs the last wins."""

    arguments = "int32_t n, Links links, const int32_t* row_at, Out<int32_t> table"

    def body(self) -> Iterator[str]:
        yield from self.candidate()
        yield """
            const uint32_t slot = links.slots[link];
            if (slot == KeySet<int32_t>::kNone) return;
            const int64_t m = row_at[slot];
            if (m < table.dim(0)) atomicMax(table + m * table.dim(1) + links.offsets[link], i);
        """


class ReverseLinks(Loop):
    arguments = "const int32_t* table, Divider<uint64_t> volume, int32_t inputs, int32_t* reverse"

    def body(self) -> Iterator[str]:
        yield """
            const uint32_t row = table[i];
            if (row >= uint32_t(inputs)) return;
            uint64_t m = i;
            const uint64_t k = volume.take(m);
            reverse[row * volume.value + k] = int32_t(m);
        """


KERNELS = (
    NarrowCoords,
    IndexSites,
    FindNeighbors,
    ReachOutputs,
    SortRuns,
    MergeRuns,
    NumberOutputs,
    LinkInputs,
    ReverseLinks,
)
