import json
import os
import re
import shutil
import subprocess

import pytest
import torch

import voxelops
from build_tools import cuda, registers
from build_tools.compile import build, nvcc_command
from codegen.core.target import Target
from tests.support import backends, internals
from tests.support.processes import python


@pytest.mark.parametrize(
    ("listed", "entries"),
    [
        ("8.0;9.0+PTX", ["8.0", "9.0+PTX"]),
        ("6.1 7.5 12.0 10.0", ["7.5", "10.0", "12.0"]),
        ("Ampere", ["8.0", "8.6+PTX"]),
        ("Pascal;Volta+Tegra;Ampere+Tegra Blackwell+Tegra", ["8.7", "11.0"]),
        ("Blackwell", ["10.0", "10.3", "12.0", "12.1+PTX"]),
    ],
)
def test_architectures_follow_torchs_variable(monkeypatch, listed, entries):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert cuda.architectures() == entries


def test_architectures_fall_back_to_the_card_and_then_the_default(monkeypatch, tmp_path):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cuda.architectures()[-3:] == ["9.0+PTX", "10.0", "12.0"]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 8.9\necho 8.9\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert cuda.gencode_flags(cuda.architectures()) == [
        "-gencode=arch=compute_89,code=sm_89",
        "-gencode=arch=compute_89,code=compute_89",
    ]


def test_native_means_the_local_cards(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "native")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ValueError, match="lists no card"):
        cuda.architectures()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 8.7\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert cuda.architectures() == ["8.7+PTX"]


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_host_code_with_cxx(monkeypatch, tmp_path):
    (chosen := tmp_path / "chosen-g++").write_text('#!/bin/sh\nexec g++ -DCHOSEN "$@"\n')
    chosen.chmod(0o755)
    (source := tmp_path / "unit.cu").write_text("#if CHOSEN && FLAG\nint both;\n#endif\n")
    monkeypatch.setenv("CXX", f"env {chosen} -DFLAG")
    command = [*nvcc_command("nvcc", ["8.0"], tmp_path), "-E", source]
    assert "int both;" in subprocess.check_output(command, text=True)
    monkeypatch.setenv("NVCC_CCBIN", "g++")
    assert cuda.host_compiler_flags() == []


@pytest.mark.parametrize(
    ("script", "found"),
    [("echo 8.9", True), ("echo 6.1", False), ("echo 6.1; echo 7.5", True), ("exit 6", False)],
)
def test_only_a_usable_card_counts(monkeypatch, tmp_path, script, found):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not cuda.has_card()
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert cuda.has_card() == found


@pytest.mark.integration
def test_a_build_shows_its_steps_on_the_terminal_and_lists_its_commands(tmp_path):
    (source := tmp_path / "family" / "Entries" / "unit.cc").parent.mkdir(parents=True)
    source.write_text("int main() {}")
    program = f"""
import os, pathlib, sys
from build_tools.runner import run_ninja
os.setsid()
os.open(sys.argv[1], os.O_RDWR)  # becomes this session's terminal
source = pathlib.Path({str(source)!r})
run_ninja(source.parents[2], dict(cc=["c++"], link=["c++"]), [source], "program")
"""
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal):
        kept = python("-c", program, os.ttyname(terminal)).stdout
        os.set_blocking(screen, False)
        for text in (kept, shown.read(4096).decode()):
            assert f"[1/2] {tmp_path.name} family-unit.o" in text
    (unit,) = json.loads((tmp_path / "compile_commands.json").read_text())
    assert os.path.samefile(os.path.join(unit["directory"], unit["file"]), source)
    assert unit["command"].startswith("c++ ")


def test_a_python_without_headers_stops_the_build_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    with pytest.raises(FileNotFoundError, match="python3-dev"):
        build(Target.CPU)


def test_a_card_newer_than_nvcc_gets_ptx():
    with pytest.warns(UserWarning, match="does not know compute capability 12.0"):
        assert cuda.within_reach(["8.6", "12.0"], [75, 86, 90]) == ["8.6", "9.0+PTX"]


def test_a_driver_older_than_nvcc_stops_a_build_for_this_machine(monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setattr(cuda, "driver_version", lambda: (12, 4))
    cuda.check_driver((12, 8))
    with pytest.raises(RuntimeError, match=r"CUDA 13\.0.*only CUDA 12\.4.*CUDA_HOME at a CUDA 12"):
        cuda.check_driver((13, 0))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    with pytest.warns(UserWarning, match="Update the driver"):
        cuda.check_driver((13, 0))


@pytest.mark.skipif(not internals.has_cuda() or cuda.driver_version(), reason="needs no driver")
def test_the_first_op_says_what_the_driver_lacks():
    with pytest.raises(RuntimeError, match=r"built with CUDA \d+\.\d, and found no NVIDIA driver"):
        internals.call_the_cuda_module()


@pytest.mark.integration
@pytest.mark.skipif(not cuda.find_nvcc(), reason="needs nvcc")
def test_local_memory_in_a_kernel_is_seen(tmp_path):
    (source := tmp_path / "planted.cu").write_text("""namespace vx {
        __global__ void clean(int* p) { *p = 1; }
        __global__ void indexed(int* p) {
          int a[64];
          for (int i = 0; i < 64; ++i) a[p[i]] = i;
          *p = a[p[64]];
        }}""")
    kernels = registers.compiled_kernels([cuda.find_nvcc(), str(source)])
    assert sorted(kernel.local_bytes for kernel in kernels) == [0, 256]


@pytest.mark.parametrize(("listed", "message"), [("6.1", "7.5 or later"), ("sm_90", "like 8.6")])
def test_unusable_architectures(monkeypatch, listed, message):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    with pytest.raises(ValueError, match=message):
        cuda.architectures()


@pytest.mark.integration
def test_cpu_only_needs_nothing_of_cuda(monkeypatch):
    """By the headers that the compiler read, since the kernels are in those."""
    monkeypatch.setenv("VOXELOPS_CPU_ONLY", "1")
    assert cuda.find_nvcc() is None
    command = ["ninja", "-C", backends.built(Target.CPU).parent, "-t", "deps"]
    headers = set(re.findall(r"^ +(\S.*)", subprocess.check_output(command, text=True), re.M))
    assert [path for path in headers if path.endswith("voxelops/conv/cpu_forward.h")]
    assert not [path for path in headers if re.search(r"/(cuda[^/]*|cub/.*|ops/cuda/.*)$", path)]


def test_a_cpu_only_build_says_how_to_get_cuda():
    with pytest.raises(ValueError, match=r"CPU-only.*pip install"):
        internals.ask_a_cpu_only_build_for_cuda()


@pytest.mark.skipif(not internals.has_cuda(), reason="built without nvcc")
def test_the_cuda_module_loads_without_a_driver_and_has_every_op():
    controls = {"supported_isas", "use_isa", "active_isa", "openmp", "architectures", "capture_id"}
    controls |= {"same_bytes", "versions", "tuning_file", "force_variants", "last_choice"}
    controls |= {"Lease", "lease", "release_pages"}
    assert internals.exported_names("cuda") - controls == internals.exported_names("cpu") - controls


def test_threads_follow_torch(threads):
    threads(3)
    info = voxelops.build_info()
    assert info["threads"] == 3
    assert info["openmp"] == torch.backends.openmp.is_available()


@pytest.mark.integration
def test_the_instruction_set_can_be_forced():
    assert "instruction_set: baseline" in python("-m", "voxelops", VOXELOPS_ISA="baseline").stdout
    assert (
        "VOXELOPS_ISA must be one of baseline"
        in python("-m", "voxelops", status=1, VOXELOPS_ISA="mmx").stderr
    )


@pytest.mark.integration
def test_importing_loads_no_build_dependency():
    loaded = python("-c", "import sys, voxelops; print(*sys.modules)").stdout.split()
    assert internals.CPU_MODULE in loaded
    unwanted = {"pccm", "cumm", "codegen", "build_tools", internals.CUDA_MODULE, "torch._dynamo"}
    assert not unwanted & set(loaded)
