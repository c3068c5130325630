"""The variants of the CUDA convolution. The build, the choice and the tests all read these lists.

`conv/cuda_choice.h` chooses among those that suit a problem. They all add the same products in the
same order, so a choice changes no bit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

BAND = 32
"""The rows of a warp in the forward kernel, and of a band of the plan."""


@dataclass(frozen=True)
class Engine:
    """An element type, and whether the tensor cores multiply it."""

    name: str
    element: str
    size: int
    tensor: bool

    @property
    def on_turing(self) -> bool:
        """Whether compute capability 7.5 has tensor cores for it."""
        return self.name in ("f16", "i8")


F16 = Engine("f16", "Half", 2, True)
BF16 = Engine("bf16", "BFloat16", 2, True)
TF32 = Engine("tf32", "float", 4, True)
I8 = Engine("i8", "int8_t", 1, True)
F32 = Engine("f32", "float", 4, False)
F64 = Engine("f64", "double", 8, False)
ENGINES = {engine.name: engine for engine in (F16, BF16, TF32, I8, F32, F64)}


@dataclass(frozen=True)
class Tile:
    """A block's part of a product, which it takes in steps."""

    kind: str
    rows: int
    columns: int
    depth: int
    """Of a step: bytes of each input row in the forward kernel, and pairs in the gradient's."""
    warps: tuple[int, int]
    """Down and across."""
    stages: int
    """The steps that shared memory holds at once."""
    engines: Sequence[Engine]

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.rows}x{self.columns}x{self.depth}"

    @property
    def threads(self) -> int:
        return 32 * self.warps[0] * self.warps[1]

    def cost(self, engine: Engine) -> float:
        """About how many instructions a warp issues for each unit of `depth`."""
        deep = self.depth * (engine.size if self.kind == "gradient" else 1)
        rows, columns = self.rows // self.warps[0], self.columns // self.warps[1]
        copies = (self.rows + self.columns) * deep / 16 / self.threads
        loads = (rows + columns) * deep / (512 if engine.tensor else 64)
        products = rows * columns * deep / (4096 if engine.tensor else 32 * engine.size)
        return (40 + 4 * copies + loads + products) / self.depth

    def kernel(self, engine: Engine) -> str:
        """The name of the `__global__` function."""
        return f"conv_{self.name}_{engine.name}"


_HALVES = (F16, BF16)
_TENSOR = (*_HALVES, TF32, I8)

FORWARD = [
    # Steps of 32 bytes are for input rows no longer than that.
    Tile("forward", 32, 16, 32, (1, 1), 4, _TENSOR),
    Tile("forward", 64, 32, 32, (2, 1), 4, (*_TENSOR, F32, F64)),
    # With few rows a multiprocessor has one block, so only a long pipeline hides the latency.
    Tile("forward", 32, 32, 64, (1, 2), 8, (*_HALVES, TF32, F32)),
    Tile("forward", 64, 32, 64, (2, 1), 4, (*_TENSOR, F32, F64)),
    Tile("forward", 64, 64, 64, (2, 2), 4, (*_TENSOR, F32)),
    Tile("forward", 128, 64, 64, (4, 1), 3, _HALVES),
    Tile("forward", 64, 128, 64, (2, 2), 3, _TENSOR),
    Tile("forward", 128, 128, 64, (4, 1), 3, _HALVES),
]

GRADIENT = [
    Tile("gradient", 16, 16, 64, (1, 1), 4, _HALVES),
    Tile("gradient", 32, 32, 64, (1, 1), 3, _HALVES),
    Tile("gradient", 32, 32, 32, (2, 2), 3, (TF32, F32)),
    Tile("gradient", 32, 32, 16, (2, 2), 3, (F64,)),
    Tile("gradient", 64, 64, 64, (2, 2), 3, _HALVES),
    Tile("gradient", 64, 64, 32, (2, 2), 3, (TF32, F32)),
    Tile("gradient", 128, 128, 32, (2, 2), 3, _HALVES),
]

TILES = {tile.name: tile for tile in (*FORWARD, *GRADIENT)}


def constants(tiles: Sequence[Tile]) -> list[Mapping[str, str | int]]:
    """The `variants` of the kernel that has these tiles."""
    return [_constants(tile, engine) for tile in tiles for engine in tile.engines]


def _constants(tile: Tile, engine: Engine) -> Mapping[str, str | int]:
    shape = {"ROWS": tile.rows, "COLUMNS": tile.columns, "DEPTH": tile.depth}
    return {"T": engine.element, "TENSOR": engine.tensor, **shape}


def find(tiles: Sequence[Tile], variant: Mapping[str, str | int]) -> tuple[Tile, Engine]:
    """The tile and the engine behind one of `constants(tiles)`."""
    pairs = ((tile, engine) for tile in tiles for engine in tile.engines)
    return next(pair for pair in pairs if _constants(*pair) == variant)


def _listing(tiles: Sequence[Tile], kernel: str, problem: str) -> Iterator[str]:
    """For each element type, a function that lists its variants."""
    kind = tiles[0].kind
    for element in dict.fromkeys(engine.element for tile in tiles for engine in tile.engines):
        listed = f"std::vector<Variant<{problem}<{element}>>>"
        yield f"inline const {listed}& variants_of(const {problem}<{element}>&) {{"
        yield f"  static const {listed} {kind}{{"
        for tile in tiles:
            for engine in (engine for engine in tile.engines if engine.element == element):
                tensor, shape = str(engine.tensor).lower(), (tile.rows, tile.columns, tile.depth)
                values = ", ".join([tensor, *map(str, shape)])
                launch = f"{kernel}<{element}, {values}>::launch"
                load = f"{tile.threads // 32}, {tile.cost(engine):.3f}"
                yield f'    {{"{tile.name}", "{engine.name}", {values}, {load}, {launch}}},'
        yield from ("  };", f"  return {kind};", "}")


def headers() -> dict[str, str]:
    names = ", ".join(f'"{name}"' for name in TILES)
    parts = {
        "variant_names": [f"constexpr const char* kVariantNames[] = {{{names}}};"],
        "forward_variants": [*_listing(FORWARD, "Forward", "ForwardProblem")],
        "gradient_variants": [*_listing(GRADIENT, "Gradient", "GradientProblem")],
    }
    head = ["#pragma once", "namespace vx::cuda::conv {"]
    return {name: "\n".join([*head, *lines, "}", ""]) for name, lines in parts.items()}
