"""Whose threads the CPU kernels run on."""

import re
import subprocess
from pathlib import Path

import pytest

import voxelops
from build_tools.toolchain import compiler
from tests.support import ROOT
from tests.support.processes import python

pytestmark = pytest.mark.integration

CHECKS = ["parallel", "woken", "shared", "errors"]


def checks_passed(folder, flags, *arguments):
    source, program = Path(__file__).with_name("threads.cc"), folder / "program"
    flags = ["-std=c++17", "-pthread", f"-I{ROOT / 'include'}", *flags]
    subprocess.run([*compiler(), *flags, source, "-o", program], check=True)
    return subprocess.check_output([program, *arguments], text=True, timeout=120).split()


def test_the_librarys_own(tmp_path):
    assert checks_passed(tmp_path, [], "fork") == [*CHECKS, "forked"]


def test_the_librarys_own_have_no_race(tmp_path):
    """Without a fork, after which ThreadSanitizer allows no new threads."""
    assert checks_passed(tmp_path, ["-fsanitize=thread", "-no-pie"]) == CHECKS


def test_python_shares_torchs():
    program = """
import numpy, os, torch, voxelops
torch.set_num_threads(3)
count = lambda: len(os.listdir("/proc/self/task"))
keys = torch.from_numpy(numpy.arange(200_000))
before = count()
voxelops.count_bits(keys)
ours = count()
keys.float().exp()
print(ours - before, count() - ours)
"""
    assert python("-c", program).stdout.split() == ["2", "0"]


def test_nothing_links_openmp():
    libraries = list(Path(voxelops.__file__).parent.rglob("*.so"))
    assert len(libraries) >= 2
    dynamic = subprocess.check_output(["readelf", "-d", *libraries], text=True)
    needed = set(re.findall(r"NEEDED.*\[lib([\w+]+)", dynamic))
    assert "c" in needed
    assert not [name for name in needed if "omp" in name]
