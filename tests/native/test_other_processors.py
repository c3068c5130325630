"""Kernels that this machine cannot run as they are: Arm's, x86 without AVX2, and x86 past it."""

import os
import shutil
import subprocess

import pytest

import voxelops
from build_tools.compile import write_sources
from build_tools.toolchain import compiler
from codegen.core.target import Target
from tests.support import ROOT

pytestmark = pytest.mark.integration


def build(folder, *command):
    write_sources(Target.CPU, folder)
    flags = ["-std=c++17", "-Wno-psabi", f"-I{ROOT / 'include'}", f"-I{folder}"]
    source, program = ROOT / "tests" / "native" / "other_processors.cc", folder / "program"
    subprocess.run([*command, *flags, source, "-o", program], check=True)
    return program


def passed(*sets):
    return "".join(f"{name} ok\n" for name in sets)


@pytest.mark.parametrize(
    ("machine", "processors"),
    [
        (
            "aarch64",
            {
                "cortex-a72": ["baseline", "neon"],
                "max": ["baseline", "neon", "neondot", "neonbf16"],
            },
        ),
        ("x86_64", {"Nehalem": ["baseline"]}),
    ],
)
def test_under_qemu(tmp_path, machine, processors):
    cross, emulator = f"{machine}-linux-gnu-g++", f"qemu-{machine}"
    if not (shutil.which(cross) and shutil.which(emulator)):
        pytest.skip(f"needs {cross} and {emulator}")
    program = build(tmp_path, cross, "-static", "-O1")
    for processor, sets in processors.items():
        printed = subprocess.check_output([emulator, "-cpu", processor, program], text=True)
        assert printed == passed(*sets)


@pytest.mark.skipif("avx2" not in voxelops.build_info()["instruction_sets"], reason="needs AVX2")
def test_later_x86_sets_with_models_of_their_instructions(tmp_path):
    program = build(tmp_path, *compiler(), "-DX86_MODELS", "-O0")
    expected = passed("avxvnni", "avx512", "avx512vnni", "avx512bf16", "amx")
    assert subprocess.check_output([program], text=True) == expected
    refusing = os.environ | {"REFUSE_TILES": "1"}
    assert subprocess.check_output([program], text=True, env=refusing) == expected
