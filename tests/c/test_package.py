"""What `python -m build_tools --library` installs, as a C or C++ project meets it."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import voxelops
from tests.c.consumer.check import check
from tests.support import ROOT, backends, internals
from tests.support.c_library import described
from tests.support.processes import python

pytestmark = pytest.mark.integration
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, as a package manager would."""
    folder = tmp_path_factory.mktemp("package")
    options = {} if internals.has_cuda() else {"VOXELOPS_CPU_ONLY": "1"}
    with backends.build_lock():
        python("-m", "build_tools", "--library", folder / "staged", timeout=3000, **options)
    return (folder / "staged").rename(folder / "my prefix")


def output(*command):
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, (done.stdout[-3000:] + done.stderr).decode(errors="replace")
    return done.stdout


def built(source, folder, prefix):
    output("cmake", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", folder)
    return folder


@needs_cmake
def test_programs_get_pythons_bits(prefix, tmp_path):
    check(built(Path(__file__).with_name("consumer"), tmp_path / "build", prefix))


@needs_cmake
def test_the_manuals_program(prefix, tmp_path):
    page = (ROOT / "docs" / "c-library.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "CMakeLists.txt").write_text(blocks["cmake"])
    (tmp_path / "main.cc").write_text(blocks["cpp"])
    assert output(built(tmp_path, tmp_path / "build", prefix) / "app").decode() == blocks["text"]


@needs_cmake
@pytest.mark.parametrize(
    ("asked", "found"),
    [("0.1", True), (f"{voxelops.__version__} EXACT", True), ("99", False), ("0...<0.1", False)],
)
def test_cmake_compares_versions(prefix, tmp_path, asked, found):
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\nfind_package(voxelops {asked})\n"
        'message(STATUS "found ${voxelops_FOUND}")\n'
    )
    said = output("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"found {int(found)}" in said.decode()


def test_it_exports_the_headers_functions_alone_and_needs_no_python(prefix):
    path = prefix / "lib" / "libvoxelops.so"
    declared = described((prefix / "include" / "voxelops.h").read_text())["functions"]
    exported = output("nm", "-D", "--defined-only", "--format=just-symbols", path).decode().split()
    assert set(exported) == {"VOXELOPS_1", *(f"{name}@@VOXELOPS_1" for name in declared)}
    controls = {"connect", "supported_isas", "use_isa", "active_isa", "same_bytes"}
    ops = internals.exported_names("cpu") - controls - {"openmp", "Lease", "lease", "release_pages"}
    private = {op for op in ops if op[0] != "_" and f"voxelops_{op}" not in declared}
    training = {"normalized_conv", "normalize", "normalize_gradient", "pool_cells_gradient"}
    assert private == {"finite_bounds", *training}

    dynamic = output("readelf", "-d", path).decode()
    assert "Library soname: [libvoxelops.so.1]" in dynamic
    needed = set(re.findall(r"NEEDED.*\[lib([\w+]+)", dynamic))
    assert needed <= {"c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s"}


@pytest.mark.skipif(backends.GPU, reason="needs a machine where CUDA cannot run")
def test_cuda_without_a_card_is_a_status(prefix, library):
    native = ctypes.CDLL(str(prefix / "lib" / "libvoxelops.so"))
    native.voxelops_message.restype = ctypes.c_char_p
    assert [native.voxelops_supports(kind) for kind in range(3)] == [1, internals.has_cuda(), 0]
    args = library.args("count_bits", torch.zeros(0, dtype=torch.int32))
    structs = library.context(device_type=1), args, library.struct("count_bits_results")
    status = native.voxelops_count_bits(*map(ctypes.byref, structs))
    due = ("FAILED", b"CUDA error") if internals.has_cuda() else ("UNSUPPORTED", b"CPU-only")
    assert status == library.constants[f"VOXELOPS_{due[0]}"]
    assert due[1] in native.voxelops_message()


def test_a_prefix_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    said = python("-m", "build_tools", "--library", tmp_path / "file", status=1).stderr
    assert said.startswith("error: ")
    assert f"{tmp_path / 'file'}" in said
