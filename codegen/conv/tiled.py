"""What the CUDA convolution's two matrix products share."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from codegen.conv.variants import Tile, find
from codegen.core.kernel import Kernel, Variant

Fragments = Callable[[], Iterator[str]]


class Tiled(Kernel):
    """A kernel that has a variant for each engine of each of its `tiles`."""

    tiles: ClassVar[Sequence[Tile]]

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.tile, self.engine = find(self.tiles, variant)
        self.threads = self.tile.threads
        # Left to itself, ptxas spills to stay at 128 registers.
        sums = self.tile.rows * self.tile.columns // self.threads * max(self.engine.size // 4, 1)
        registers = 128 if sums <= 32 and self.engine.tensor else 168 if sums <= 64 else 256
        self.resident = min(65536 // (registers * self.threads), 16)

    @property
    def name(self) -> str:
        return self.tile.kernel(self.engine)

    def either(self, tensor: Fragments, plain: Fragments) -> Iterator[str]:
        """The code for the tensor cores, or that for multiply-adds where the card has none."""
        if not self.engine.tensor:
            yield from plain()
        elif self.engine.on_turing:
            yield from tensor()
        else:
            yield "#if VX_TURING"
            yield from plain()
            yield "#else"
            yield from tensor()
            yield "#endif"
