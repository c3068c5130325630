"""The kernel of a map onto given sites. The inputs are in the other maps' index."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.types import AXES


class FindSources(Loop):
    """An entry of the table: the input row that offset `k` brings to target `m`, or -1."""

    D: int
    variants = every(D=AXES)
    includes = ("lookup/cuda_window.h",)
    arguments = """Sites<int64_t, D> sites, maps::SiteIndex<int64_t> index, Window<D> window,
        const int32_t* targets, int32_t* table"""

    def body(self) -> Iterator[str]:
        yield """
            uint64_t m = i;
            uint32_t k = uint32_t(window.volume.take(m));
            const int32_t* site = targets + m * (D + 1);
            bool reached = !(window.transposed && has_negative<D>(site));
            int32_t source[D + 1] = {site[0]};
        """
        for axis in range(self.D, 0, -1):
            yield f"reached &= window.axes[{axis - 1}].source(site[{axis}], k, source[{axis}]);"
        yield """
            const int64_t key = sites.key(source);
            table[i] = reached && key != sites.layout.absent ? index.row_of(key) : -1;
        """


KERNELS = (FindSources,)
