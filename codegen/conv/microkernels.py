"""The one loop nest behind every CPU micro-kernel. `conv/microkernel.h` states their contract."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from codegen.conv.isa import BFLOAT16_ISAS, INT8_ISAS, ISAS, Isa


@dataclass(frozen=True)
class Block:
    """Sums outer products of `rows` broadcast scalars and `vectors` vectors, in registers."""

    isa: Isa
    rows: int
    vectors: int
    unrolled: int = 0
    """If not 0, the steps come in runs of so many, within which addresses are constants."""

    @property
    def width(self) -> int:
        return self.vectors * self.isa.lanes

    @property
    def name(self) -> str:
        kind = type(self).__name__.lower() + "_unrolled" * bool(self.unrolled)
        return (
            f"{kind}_{self.isa.name}_{self.isa.scalar}{self.isa.per_word}_{self.rows}x{self.width}"
        )

    def begin(self) -> list[str]:
        """Statements before a block's steps."""
        return []

    def loops(self) -> list[str]:
        """Opens the loops over `step`."""
        return ['_Pragma("GCC unroll 2")', "for (int64_t step = 0; step < steps; ++step) {"]

    def step(self) -> list[str]:
        """Statements that point `line` at this step's vectors."""
        raise NotImplementedError

    def scalar(self, row: int) -> str:
        raise NotImplementedError

    def destination(self, row: int) -> str:
        raise NotImplementedError

    def advance(self) -> str:
        """The expression that moves on to the next block."""
        raise NotImplementedError

    def _products(self) -> Iterator[str]:
        """The operands of the shorter side stay in registers, and the others pass by."""
        isa, rows, vectors = self.isa, range(self.rows), range(self.vectors)
        loads = {f"a{r}": isa.broadcast(self.scalar(r)) for r in rows}
        loads |= {f"b{v}": isa.load(f"line + {v * isa.lanes}") for v in vectors}
        cells = [(r, v) for r in rows for v in vectors]
        for r, v in cells if self.rows >= self.vectors else sorted(cells, key=lambda cell: cell[1]):
            for name in (f"b{v}", f"a{r}"):
                if name in loads:
                    yield f"const auto {name} = {loads.pop(name)};"
            yield f"sum{r}_{v} = {isa.multiply_add(f'a{r}', f'b{v}', f'sum{r}_{v}')};"

    def lines(self) -> Iterator[str]:
        isa, scalar = self.isa, self.isa.scalar
        columns = [(v, v * isa.lanes) for v in range(self.vectors)]
        yield f"{isa.attribute}inline void {self.name}(VX_MICROKERNEL_ARGUMENTS({scalar})) {{"
        yield f"  for (; blocks > 0; --blocks, {self.advance()}) {{"
        yield from (f"    {line}" for line in self.begin())
        for v, at in columns:
            start = isa.load(f"panel + steps * {self.width} + {at}")
            yield f"    const auto start{v} = {start if isa.biased else isa.broadcast('0')};"
        for r in range(self.rows):
            yield f"    auto {', '.join(f'sum{r}_{v} = start{v}' for v, _ in columns)};"
        loops = self.loops()
        yield from (f"    {line}" for line in loops)
        yield from (f"      {line}" for line in self.step())
        yield from (f"      {line}" for line in self._products())
        yield "    " + "}" * sum(line.endswith("{") for line in loops)
        for r in range(self.rows):
            yield f"    {scalar}* out{r} = {self.destination(r)};"
            for v, at in columns:
                address = f"out{r} + {at}"
                yield f"    {isa.store(address, isa.add(isa.load(address), f'sum{r}_{v}'))};"
        yield "  }"
        yield "}"


class Forward(Block):
    """Rows are pairs, and steps are input channels."""

    @property
    def pitch(self) -> str:
        return str(self.width) if self.unrolled else "pitch"

    def begin(self) -> list[str]:
        rows = range(self.rows)
        return [f"const auto* row{r} = in + input_of(pairs[{r}]) * stride;" for r in rows]

    def loops(self) -> list[str]:
        """A cache line at a time, so that the prefetches of later rows do not come all at once."""
        run = self.unrolled or (16 if self.isa.single else 8)
        moves = [f"first += {run}", f"lines += {run} * {self.pitch}"]
        moves += [f"row{r} += {run}" for r in range(self.rows)]
        return [
            "const auto* lines = panel;",
            f"for (int64_t first = 0; first < steps; {', '.join(moves)}) {{",
            f"prefetch_rows<{self.rows}>(in + first, stride, pairs + kPairsAhead);",
            f"const int64_t count = {self.unrolled or f'lesser<int64_t>({run}, steps - first)'};",
            f'_Pragma("GCC unroll {self.unrolled or 2}")',
            "for (int64_t step = 0; step < count; ++step) {",
        ]

    def step(self) -> list[str]:
        return [f"const auto* line = lines + step * {self.pitch};"]

    def scalar(self, row: int) -> str:
        return f"row{row}[step]"

    def destination(self, row: int) -> str:
        return f"sums + output_of(pairs[{row}]) * {self.width}"

    def advance(self) -> str:
        return f"pairs += {self.rows}"


class Gradient(Block):
    """Rows are input channels, and steps are pairs."""

    def step(self) -> list[str]:
        """A prefetch costs four instructions, which the steps of narrower vectors cannot spare."""
        ahead = f"prefetch_rows<1>(in + {self.rows - 1}, stride, pairs + step + kPairsAhead);"
        return [
            "const auto* row = in + input_of(pairs[step]) * stride;",
            f"const auto* line = panel + output_of(pairs[step]) * {self.width};",
            *[ahead] * (self.isa.vector_bytes == 64),
        ]

    def scalar(self, row: int) -> str:
        return f"row[{row}]"

    def destination(self, row: int) -> str:
        return f"sums + {row * self.width}"

    def advance(self) -> str:
        return f"in += {self.rows}, sums += {self.rows * self.width}"


def _blocks(isa: Isa) -> Mapping[int, int]:
    """float64 gets one shape, which keeps the build short."""
    return isa.blocks if isa.single else {2: min(isa.blocks[2], 6)}


def _listing(function: str, isas: Sequence[Isa], kind: type[Block], unrolls: bool = False) -> str:
    """The kernels of these sets, and a function of that name which lists the active set's."""
    kernels: list[str] = []
    listing = [f"inline std::vector<MicroKernels<{isas[0].scalar}>> {function}() {{"]
    for isa in isas:
        kernels.append(f"#if {isa.condition}")
        listing += [f"#if {isa.condition}", f"  if ({isa.is_active}) return {{"]
        for vectors, most in _blocks(isa).items():
            listing.append(f"    {{{vectors * isa.lanes}, {most}, {isa.per_word},")
            listing.append(f"     {str(isa.biased).lower()},")
            width = vectors * isa.lanes
            general = [kind(isa, rows, vectors) for rows in range(1, most + 1)]
            listing.append(f"     {{{', '.join(block.name for block in general)}}},")
            blocks = general
            if unrolls and width >= 16:
                # Short blocks of wide kernels are too rare to repay their code.
                run, fewest = min(16, width // isa.per_word), 1 if width <= 32 else most
                added = [kind(isa, rows, vectors, run) for rows in range(fewest, most + 1)]
                names = ", ".join(block.name for block in general[: fewest - 1] + added)
                listing.append(f"     {run}, {{{names}}},")
                blocks = general + added
            kernels += [line for block in blocks for line in block.lines()]
            listing.append("    },")
        kernels.append("#endif")
        listing += ["  };", "#endif"]
    return "\n".join([*kernels, *listing, "  return {};", "}"])


def headers() -> dict[str, str]:
    floats, doubles = ([isa(scalar) for isa in ISAS] for scalar in ("float", "double"))
    pairs = [isa("float") for isa in BFLOAT16_ISAS]
    listings = {
        "forward_kernels": [
            _listing("float_forward_kernels", floats, Forward, unrolls=True),
            _listing("double_forward_kernels", doubles, Forward),
            _listing("bfloat16_pair_kernels", pairs, Forward),
        ],
        "int8_kernels": [
            _listing("int8_kernels", [isa("int32_t") for isa in INT8_ISAS], Forward, unrolls=True),
        ],
        "gradient_kernels": [
            _listing("float_gradient_kernels", floats, Gradient),
            _listing("double_gradient_kernels", doubles, Gradient),
            _listing("bfloat16_gradient_kernels", pairs, Gradient),
        ],
    }
    head = ["#pragma once", "#include <voxelops/conv/microkernel.h>", "namespace vx::cpu::conv {"]
    return {name: "\n".join([*head, *parts, "}", ""]) for name, parts in listings.items()}
