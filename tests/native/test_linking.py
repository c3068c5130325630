"""The ops of both devices in one C++ program, without Python."""

import os
import subprocess
from pathlib import Path

import pytest

from build_tools import ROOT, cuda
from build_tools.compile import compiler
from build_tools.headers import third_party_headers
from codegen.core.target import Target
from tests.support import backends, internals

pytestmark = pytest.mark.integration

TABLE = "1 0 -1 -1 1 0 -1 2 -1 "
REFUSAL = "coords must lie within spatial_shape (9) and batch_size 1, but row 2 is [0, 9]"


def link(folder, other, *libraries):
    builds = [backends.built(target).parent for target in (Target.CPU, other)]
    objects = [o for build in builds for o in build.glob("*.o") if not o.name.startswith("python-")]
    includes = [ROOT / "include", *(build / "src" for build in builds)]
    flags = ["-std=c++17", "-fopenmp", *(f"-I{path}" for path in includes)]
    flags += ["-isystem", third_party_headers()]
    source, program = Path(__file__).with_name("both_devices.cc"), folder / "program"
    subprocess.run([*compiler(), *flags, source, *objects, *libraries, "-o", program], check=True)
    return program


def lines(*command, **environment):
    return subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()


def test_both_devices_give_one_result_and_the_instruction_set_is_chosen_natively(tmp_path):
    program = link(tmp_path, Target.EMULATED)
    assert lines(program, "both") == [TABLE, TABLE, REFUSAL, REFUSAL]
    assert lines(program, VOXELOPS_ISA="baseline") == [TABLE, REFUSAL]
    assert lines(program, VOXELOPS_ISA="mmx")[0].startswith("VOXELOPS_ISA must be one of baseline")


@pytest.mark.skipif(not internals.has_cuda(), reason="built without nvcc")
def test_the_real_cuda_objects_link_beside_the_cpu_ones(tmp_path):
    libraries = Path(cuda.include_folder(cuda.find_nvcc())).resolve().parent / "lib"
    program = link(tmp_path, Target.CUDA, f"-L{libraries}", "-lcudart_static", "-ldl", "-lrt")
    assert lines(program) == [TABLE, REFUSAL]
