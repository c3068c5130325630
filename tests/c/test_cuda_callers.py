"""The library leaves a CUDA program's contexts alone, and works with its streams and memory."""

import os
import subprocess
from pathlib import Path

import pytest

from build_tools import cuda
from build_tools.toolchain import compiler

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def caller(library, tmp_path_factory):
    """The simulator, which is loaded first, gives it CUDA's functions."""
    program, folder = tmp_path_factory.mktemp("caller") / "caller", library.path.parent
    headers = [f"-I{folder.parent / 'include'}", "-isystem", cuda.include_folder(cuda.find_nvcc())]
    simulator = os.environ["LD_PRELOAD"].split(":")[0]
    linked = [library.path, simulator, f"-Wl,-rpath,{folder}", "-pthread"]
    source = Path(__file__).with_name("cuda_caller.cc")
    subprocess.run(
        [*compiler(), "-std=c++17", *headers, source, *linked, "-o", program], check=True
    )
    return program


@pytest.mark.parametrize(
    "case", ["second card", "own context", "memory is kept", "streams of threads"]
)
def test_a_cuda_program(simulator, caller, case):
    environment = os.environ | {"PTXSIM_CARDS": "2"}
    done = subprocess.run([caller, case], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
