"""How each instruction set loads, multiplies and stores, and which blocks fit its registers."""

from collections.abc import Mapping
from typing import ClassVar


class Isa:
    """The portable baseline, in the compilers' 16-byte generic vectors."""

    name = "baseline"
    condition = "1"
    """When the preprocessor keeps this set's kernels."""
    attribute = ""
    vector_bytes = 16
    blocks: ClassVar[Mapping[int, int]] = {1: 4, 2: 4}
    """For each width in vectors, the most rows whose sums stay in registers."""
    per_word = 1
    """The channels in each `scalar`, all of which one `multiply_add` takes."""
    biased = False
    """Whether the broadcast operand is unsigned."""

    def __init__(self, scalar: str) -> None:
        self.scalar = scalar
        self.single = scalar != "double"
        self.lanes = self.vector_bytes // (4 if self.single else 8)

    @property
    def is_active(self) -> str:
        return f"active_isa >= Isa::{self.name}"

    def add(self, a: str, b: str) -> str:
        return f"{a} + {b}"

    def broadcast(self, value: str) -> str:
        return f"Portable<{self.scalar}>::broadcast({value})"

    def load(self, address: str) -> str:
        return f"Portable<{self.scalar}>::load({address})"

    def store(self, address: str, value: str) -> str:
        return f"Portable<{self.scalar}>::store({address}, {value})"

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"{total} + {a} * {b}"


class Avx2(Isa):
    name = "avx2"
    condition = "defined(__x86_64__)"
    attribute = "VX_AVX2 "
    vector_bytes = 32
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 6, 4: 3}

    def _call(self, operation: str, *arguments: str) -> str:
        suffix = "ps" if self.single else "pd"
        return f"_mm{8 * self.vector_bytes}_{operation}_{suffix}({', '.join(arguments)})"

    def add(self, a: str, b: str) -> str:
        return self._call("add", a, b)

    def broadcast(self, value: str) -> str:
        return self._call("set1", value)

    def load(self, address: str) -> str:
        return self._call("loadu", address)

    def store(self, address: str, value: str) -> str:
        return self._call("storeu", address, value)

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("fmadd", a, b, total)


class Avx512(Avx2):
    name = "avx512"
    attribute = "VX_AVX512 "
    vector_bytes = 64
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 8, 3: 8, 4: 6}


class Avx512Bf16(Avx512):
    """Each float-sized operand holds two bfloat16 channels, and one instruction multiplies both."""

    name = "avx512bf16"
    attribute = 'VX_AVX512_WITH(",avx512bf16") '
    per_word = 2

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"_mm512_dpbf16_ps({total}, __m512bh({a}), __m512bh({b}))"


class Neon(Isa):
    name = "neon"
    condition = "defined(__aarch64__)"
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 8, 4: 5}

    def _call(self, operation: str, *arguments: str) -> str:
        suffix = {"float": "f32", "double": "f64", "int32_t": "s32"}[self.scalar]
        return f"{operation}_{suffix}({', '.join(arguments)})"

    def broadcast(self, value: str) -> str:
        return self._call("vdupq_n", value)

    def load(self, address: str) -> str:
        return self._call("vld1q", address)

    def store(self, address: str, value: str) -> str:
        return self._call("vst1q", address, value)

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("vfmaq", total, a, b)


class NeonBf16(Neon):
    name = "neonbf16"
    condition = "defined(__aarch64__) && defined(__linux__)"
    attribute = 'VX_NEON_WITH("bf16") '
    per_word = 2

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("vbfdotq", total, *(f"vreinterpretq_bf16_f32({x})" for x in (a, b)))


class NeonInt(Neon):
    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("vmlaq", total, a, b)


class NeonDot(Neon):
    name = "neondot"
    attribute = 'VX_NEON_WITH("dotprod") '
    per_word = 4

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("vdotq", total, *(f"vreinterpretq_s8_s32({x})" for x in (a, b)))


class Avx2Int(Avx2):
    """Channels are widened to 16 bits, because the product of bytes, `maddubs`, saturates.

    Values are vectors of int32. In the intrinsics' own type, GCC keeps two copies of each sum.
    """

    per_word = 2
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 6, 4: 2}  # a product needs a register too

    def _on(self, operation: str, *vectors: str) -> str:
        cast = (f"__m{8 * self.vector_bytes}i({vector})" for vector in vectors)
        return self._call(operation, *cast)

    def _call(self, operation: str, *arguments: str) -> str:
        return f"__v{self.lanes}si(_mm{8 * self.vector_bytes}_{operation}({', '.join(arguments)}))"

    def broadcast(self, value: str) -> str:
        return self._call("set1_epi32", value)

    def load(self, address: str) -> str:
        bits = 8 * self.vector_bytes
        return self._call(f"loadu_si{bits}", f"(const __m{bits}i*)({address})")

    def store(self, address: str, value: str) -> str:
        bits = 8 * self.vector_bytes
        return f"_mm{bits}_storeu_si{bits}((__m{bits}i*)({address}), __m{bits}i({value}))"

    def add(self, a: str, b: str) -> str:
        return f"{a} + {b}"

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"VX_PINNED({self.add(total, self._on('madd_epi16', a, b))})"


class AvxVnni(Avx2Int):
    name = "avxvnni"
    condition = "defined(VX_HAS_AMX)"
    attribute = 'VX_AVX2_WITH(",avxvnni") '
    blocks = Avx2.blocks
    per_word = 4
    biased = True

    @property
    def is_active(self) -> str:
        return "active_isa == Isa::avxvnni"

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"VX_PINNED({self._on('dpbusd_avx_epi32', total, a, b)})"


class Avx512Int(Avx2Int, Avx512):
    blocks = Avx512.blocks


class Avx512Vnni(Avx512Int):
    name = "avx512vnni"
    attribute = 'VX_AVX512_WITH(",avx512vnni") '
    per_word = 4
    biased = True

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"VX_PINNED({self._on('dpbusd_epi32', total, a, b)})"


# The best first: a processor runs the first set that it has.
ISAS = (Avx512, Avx2, Neon, Isa)
BFLOAT16_ISAS = (Avx512Bf16, NeonBf16)
INT8_ISAS = (Avx512Vnni, Avx512Int, AvxVnni, Avx2Int, NeonDot, NeonInt, Isa)
