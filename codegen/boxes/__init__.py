"""Box overlaps, suppression and containment."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import INTEGERS, REALS, Constant

_PAIRS = "T a[*batch, n, c], T b[*batch, m, c], bool aligned, int mode"
_COLUMNS = Constant("c", (4, 5, 7))


class Boxes(Family):
    box_overlaps = op(
        "By `mode`: 0 divides the intersection by the union, 1 by `a`, 2 by `b`, and 3 not at all.",
        _PAIRS,
        "T out[*batch, n, *([] if aligned else [m])]",
        T=REALS,
        C=_COLUMNS,
    )

    box_gradients = op(
        "The gradient of `a` alone. That of `b` is the same op with the boxes exchanged.",
        f"{_PAIRS}, bool transposed, T grad[*pairs]",
        "T out[*batch, n, c]",
        T=REALS,
        C=_COLUMNS,
    )

    nms = op(
        "The rows that survive, best first.",
        "T boxes[n, c], S scores[n], float threshold, G? groups[n], int max_keep",
        "int64 keep[m]",
        syncs="True",
        T=REALS,
        S=REALS,
        G=INTEGERS,
        C=Constant("c", (4, 5)),
    )

    first_box = op(
        "The first box that holds each point, or -1.",
        "T points[*batch, n, columns], T boxes[*batch, m, c]",
        "int64 first[*batch, n]",
        T=REALS,
    )

    boxes_holding = op(
        "Whether each box holds each point.",
        "T points[*batch, n, columns], T boxes[*batch, m, c]",
        "bool holds[*batch, n, m]",
        T=REALS,
    )
