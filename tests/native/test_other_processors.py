"""Kernels that this machine cannot run as they are: NEON, x86 without AVX2, and AVX-512 BF16."""

import shutil
import subprocess

import pytest

import voxelops
from build_tools.compile import compiler, write_sources
from codegen.core.target import Target
from tests.support import ROOT

pytestmark = pytest.mark.integration


def build(folder, *command):
    write_sources(Target.CPU, folder)
    flags = ["-std=c++17", "-O1", f"-I{ROOT / 'include'}", f"-I{folder}"]
    source, program = ROOT / "tests" / "native" / "other_processors.cc", folder / "program"
    subprocess.run([*command, *flags, source, "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("machine", "processor", "expected"),
    [("aarch64", "cortex-a72", "baseline ok\nneon ok\n"), ("x86_64", "Nehalem", "baseline ok\n")],
)
def test_under_qemu(tmp_path, machine, processor, expected):
    cross, emulator = f"{machine}-linux-gnu-g++", f"qemu-{machine}"
    if not (shutil.which(cross) and shutil.which(emulator)):
        pytest.skip(f"needs {cross} and {emulator}")
    program = build(tmp_path, cross, "-static")
    assert subprocess.check_output([emulator, "-cpu", processor, program], text=True) == expected


@pytest.mark.skipif(
    voxelops.build_info()["instruction_sets"][-1] != "avx512",
    reason="needs AVX-512; with BF16 too, the other tests run the real instruction",
)
def test_bfloat16_pairs_with_a_model_of_the_instruction(tmp_path):
    program = build(tmp_path, *compiler(), "-DMODEL_BF16")
    assert subprocess.check_output([program], text=True).endswith("avx512bf16 ok\n")
