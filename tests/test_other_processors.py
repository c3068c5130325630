"""The NEON kernels, and an x86 without AVX2, under qemu-user."""

import shutil
import subprocess

import pytest

from build_tools import ROOT
from build_tools.compile import write_sources
from codegen.target import Target


@pytest.mark.integration
@pytest.mark.parametrize(
    ("machine", "processor", "expected"),
    [("aarch64", "cortex-a72", "baseline ok\nneon ok\n"), ("x86_64", "Nehalem", "baseline ok\n")],
)
def test_maps_and_convolution(tmp_path, machine, processor, expected):
    compiler, emulator = f"{machine}-linux-gnu-g++", f"qemu-{machine}"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"needs {compiler} and {emulator}")
    write_sources(Target.CPU, tmp_path)
    flags = ["-std=c++17", "-O2", "-static", f"-I{ROOT / 'include'}", f"-I{tmp_path}"]
    source, program = ROOT / "tests" / "other_processors.cc", tmp_path / "program"
    subprocess.run([compiler, *flags, source, "-o", program], check=True)
    assert subprocess.check_output([emulator, "-cpu", processor, program], text=True) == expected
