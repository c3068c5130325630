"""Box overlaps, suppression and containment. The geometry and its schedules are in `include/`."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.signature import REALS, Constant

_COLUMNS = Constant("a.dim(2)", (4, 5, 7))
_PAIRS = "In<T> a, In<T> b, bool aligned, int64_t mode"


class Boxes(Family):
    def includes(self) -> Sequence[str]:
        names = ("boxes.h", "primitives.h", "suppression.h")
        return [f"voxelops/{self.target.runtime}/{name}" for name in names]

    @op(f"{_PAIRS}, Out<T> out", T=REALS, C=_COLUMNS)
    def box_overlaps(self) -> str:
        return """
            const Pairing<T, C> pairs{a, b, a.dim(0), a.dim(1), b.dim(1), aligned, false};
            overlap_values<T, C>(ctx, pairs, mode, out);
        """

    @op(f"{_PAIRS}, bool transposed, In<T> weights, Out<T> out", T=REALS, C=_COLUMNS)
    def box_gradients(self) -> str:
        """The gradient of `a` alone. That of `b` is the same op with the boxes exchanged."""
        return """
            const Pairing<T, C> pairs{a, b, a.dim(0), a.dim(1), b.dim(1), aligned, transposed};
            overlap_gradients<T, C>(ctx, pairs, mode, weights, out);
        """

    @op("In<T> scores, Out<int32_t> ranking", T=REALS)
    def rank_scores(self) -> str:
        return """
            const int64_t n = scores.dim(0);
            int64_t* keys = ctx.scratch<int64_t>(2 * n);
            for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = rank_key(scores[i]); });
            sort_pairs<int64_t>(ctx, keys, nullptr, n, 8 * sizeof(T), keys + n, ranking);
        """

    @op(
        "In<int64_t> groups, In<int32_t> ranking, int64_t bits, Out<int64_t> sorted_groups,"
        "Out<int32_t> rows"
    )
    def order_by_group(self) -> str:
        """Brings each group's rows together, and keeps their ranking within it."""
        return """
            const int64_t n = groups.dim(0);
            int64_t* keys = ctx.scratch<int64_t>(n);
            for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = groups[ranking[i]]; });
            sort_pairs<int64_t>(ctx, keys, ranking, n, int(bits), sorted_groups, rows);
        """

    @op(
        "In<T> boxes, In<int32_t> rows, In<int64_t> groups?, double threshold, int64_t max_keep,"
        "Out<uint8_t> suppressed",
        T=REALS,
        C=Constant("boxes.dim(1)", (4, 5)),
    )
    def suppress_boxes(self) -> str:
        return """
            const Contest<T, C> contest{boxes.dim(0), boxes, rows, groups, T(threshold), max_keep};
            fill_bytes(ctx, suppressed, 0, contest.n);
            suppress<T, C>(ctx, contest, suppressed);
        """

    @op("In<uint8_t> suppressed, In<int32_t> ranking, Out<int64_t> keep -> int64_t")
    def list_survivors(self) -> str:
        return """
            int32_t* count = ctx.scratch<int32_t>(1);
            select(ctx, ranking.dim(0),
                   VX_LAMBDA(int64_t i) -> bool { return !suppressed[ranking[i]]; },
                   VX_LAMBDA(int64_t i, int64_t place) { keep[place] = ranking[i]; }, count);
            return read(ctx, count, 1)[0];
        """

    @op("In<T> points, In<T> boxes, Out<int64_t> first?, Out<bool> all?", T=REALS)
    def points_in_boxes(self) -> str:
        return """
            const int64_t m = boxes.dim(1), count = boxes.dim(0) * m;
            const bool flat = boxes.dim(2) == 5;
            Enclosure<T>* prepared = ctx.scratch<Enclosure<T>>(count);
            for_each(ctx, count, VX_LAMBDA(int64_t j) {
              prepared[j] = flat ? Enclosure<T>::of(Box<T, 5>::load(boxes + j * 5))
                                 : Enclosure<T>::of(Box<T, 7>::load(boxes + j * 7));
            });
            locate_points<T>(ctx, points, flat, prepared, m, first, all);
        """
