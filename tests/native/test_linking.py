"""The ops of both devices in one C++ program, without Python."""

import os
import subprocess
from pathlib import Path

import pytest

from build_tools import ROOT, cuda
from build_tools.compile import installed_targets, op_objects
from build_tools.headers import third_party_headers
from build_tools.toolchain import compiler
from tests.support import backends

pytestmark = pytest.mark.integration

TABLE = "1 0 -1 -1 1 0 -1 2 -1 "
REFUSAL = "coords must lie within spatial_shape (9) and batch_size 1, but row 2 is [0, 9]"


def link(folder):
    builds = [backends.built(target).parent for target in installed_targets()]
    objects = [path for target in installed_targets() for path in op_objects(target)]
    includes = [ROOT / "include", *(build / "src" for build in builds)]
    flags = ["-std=c++17", *(f"-I{path}" for path in includes)]
    flags += ["-isystem", third_party_headers()]
    if nvcc := cuda.find_nvcc():
        objects += [cuda.static_runtime(nvcc), "-ldl", "-lrt"]
    source, program = Path(__file__).with_name("both_devices.cc"), folder / "program"
    subprocess.run([*compiler(), *flags, source, *objects, "-o", program], check=True)
    return program


def lines(*command, **environment):
    return subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()


def test_the_instruction_set_is_chosen_natively(tmp_path):
    program = link(tmp_path)
    assert lines(program, VOXELOPS_ISA="baseline") == [TABLE, REFUSAL]
    assert lines(program, VOXELOPS_ISA="mmx")[0].startswith("VOXELOPS_ISA must be one of baseline")
