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

    def __init__(self, scalar: str) -> None:
        self.scalar = scalar
        self.single = scalar == "float"
        self.lanes = self.vector_bytes // (4 if self.single else 8)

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
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 6}

    def _call(self, operation: str, *arguments: str) -> str:
        suffix = "ps" if self.single else "pd"
        return f"_mm{8 * self.vector_bytes}_{operation}_{suffix}({', '.join(arguments)})"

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
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 8, 3: 6, 4: 6}


class Avx512Bf16(Avx512):
    """Each float-sized operand holds two bfloat16 channels, and one instruction multiplies both."""

    name = "avx512bf16"
    attribute = "VX_AVX512_BF16 "

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return f"_mm512_dpbf16_ps({total}, __m512bh({a}), __m512bh({b}))"


class Neon(Isa):
    name = "neon"
    condition = "defined(__aarch64__)"
    blocks: ClassVar[Mapping[int, int]] = {1: 8, 2: 8, 4: 5}

    def _call(self, operation: str, *arguments: str) -> str:
        return f"{operation}_{'f32' if self.single else 'f64'}({', '.join(arguments)})"

    def broadcast(self, value: str) -> str:
        return self._call("vdupq_n", value)

    def load(self, address: str) -> str:
        return self._call("vld1q", address)

    def store(self, address: str, value: str) -> str:
        return self._call("vst1q", address, value)

    def multiply_add(self, a: str, b: str, total: str) -> str:
        return self._call("vfmaq", total, a, b)


# The best first: a processor runs the first set that it has.
ISAS = (Avx512, Avx2, Neon, Isa)
