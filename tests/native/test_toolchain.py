"""Which compilers the build takes, and what it makes of their targets."""

import sys

import pytest

from build_tools import cuda, toolchain
from build_tools.compile import installed_targets
from build_tools.toolchain import System
from build_tools.wheel import platform_tag


@pytest.fixture
def builds_for(monkeypatch, tmp_path):
    def use(triple):
        (program := tmp_path / "c++").write_text(f"#!/bin/sh\necho {triple}\n")
        program.chmod(0o755)
        monkeypatch.setenv("CXX", str(program))

    return use


@pytest.mark.parametrize(
    ("triple", "system", "tag"),
    [
        ("x86_64-redhat-linux", System.LINUX, "linux-x86_64"),
        ("aarch64-linux-gnu", System.LINUX, "linux-aarch64"),
        ("arm64-apple-darwin24.5.0", System.MACOS, "macosx-12.0-arm64"),
        ("aarch64-unknown-macos.12.0", System.MACOS, "macosx-12.0-arm64"),
        ("x86_64-pc-windows-msvc", System.WINDOWS, "win-amd64"),
    ],
)
def test_the_compilers_target_decides(builds_for, monkeypatch, triple, system, tag):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "12.0")
    builds_for(triple)
    assert (toolchain.system(), platform_tag()) == (system, tag)


def test_what_cannot_work_is_refused(builds_for, monkeypatch):
    builds_for("x86_64-w64-mingw32")
    with pytest.raises(ValueError, match=r"MinGW's GCC.*CXX=clang"):
        toolchain.system()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(FileNotFoundError, match=r"no-such-compiler.*set CXX"):
        toolchain.system()


def test_cuda_needs_linux(builds_for, monkeypatch):
    builds_for("x86_64-pc-windows-msvc")
    monkeypatch.setattr(cuda, "find_nvcc", lambda: "nvcc")
    with pytest.raises(ValueError, match="VOXELOPS_CPU_ONLY=1"):
        installed_targets()


def test_compilers_on_windows(monkeypatch):
    def named(value):
        with monkeypatch.context() as patch:
            patch.setenv("CXX", value)
            patch.setattr(sys, "platform", "win32")
            return toolchain.compiler()

    path = r"C:\Program Files\LLVM\bin\clang++.exe"
    assert named(f'"{path}" -v') == [path, "-v"]
    assert named("clang-cl.exe") == ["clang-cl.exe", "--driver-mode=g++"]
    with pytest.raises(ValueError, match=r"MSVC.*CXX=clang"):
        named("cl")
