"""The simulator's counts of one call, and the bound on an H100 that follows from them on paper."""

import csv
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from tests import ptxsim

# An H100 SXM at its boost clock. In a cycle a multiprocessor issues four warp instructions, and its
# tensor cores do one float16 `mma` of 16 x 8 x 16.
MULTIPROCESSORS, CYCLES_PER_US, BYTES_PER_US = 132, 1980, 3.35e6


@dataclass(frozen=True)
class Tally:
    launches: list[tuple[str, Counter[str]]]
    """Each kernel's name and counts, torch's and CUB's included."""
    totals: ptxsim.Totals

    def __getitem__(self, count: str) -> int:
        return sum(counts[count] for _, counts in self.launches)

    @property
    def megabytes(self) -> float:
        """Of the sectors that warps ask for. Caches would serve many of them."""
        return 32 * (self["load_sectors"] + self["store_sectors"]) / 1e6

    @property
    def fewest_blocks(self) -> int:
        """Of any launch of a kernel whose launches together have over a twentieth of the work."""
        work: Counter[str] = Counter()
        for name, counts in self.launches:
            work[name] += counts["instructions"]
        heavy = {name for name in work if 20 * work[name] > work.total()}
        return min(counts["blocks"] for name, counts in self.launches if name in heavy)

    def bound(self, tensors: Iterable[Tensor]) -> float:
        """Microseconds to issue each launch's instructions, or to move these tensors once."""
        cycles = sum(
            max(counts["instructions"] / 4, counts["mma"]) / min(counts["blocks"], MULTIPROCESSORS)
            for _, counts in self.launches
        )
        return max(cycles / CYCLES_PER_US, sum(t.nbytes for t in tensors) / BYTES_PER_US)


def count(call: Callable[[], object]) -> Tally:
    path = Path(os.environ["PTXSIM_COUNTERS"])
    with ptxsim.counted() as totals:
        path.write_text("")  # by now, earlier work has ended
        call()
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    launches = [(row.pop("kernel"), Counter({k: int(v) for k, v in row.items()})) for row in rows]
    return Tally(launches, totals)
