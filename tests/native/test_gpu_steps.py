"""`python -m build_tools.gpu` without a GPU: what it would run, and how it resumes."""

import sys

import pytest

from build_tools import gpu
from tests.support import ROOT
from tests.support.processes import python


def test_every_test_path_of_a_step_exists():
    commands = [command for step in gpu.steps(rehearsal=False).values() for command in step]
    paths = {word for command in commands for word in command if word.startswith("tests/")}
    assert len(paths) > 5
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.integration
def test_the_fuzz_step_collects_the_fuzz_tests():
    (command,) = gpu.steps(rehearsal=False)["fuzz"]
    listed = python(*command[1:], "--collect-only", "-n0", VOXELOPS_BACKENDS="cuda").stdout
    assert "test_awkward_input[sparse_conv]" in listed


@pytest.mark.integration
def test_a_run_resumes_with_what_has_not_passed(tmp_path, monkeypatch):
    def step(name, then="pass"):
        return [[sys.executable, "-Sc", f"open({str(trail)!r}, 'a').write('{name}'); {then}"]]

    def run(*named, seconds=60):
        trail.write_text("")
        return gpu.run_steps(known, named, tmp_path, seconds, rehearsal=False), trail.read_text()

    trail = tmp_path / "trail"
    known = {"a": step("a"), "b": step("b", "1 / 0")}
    assert run() == (False, "ab")
    known |= {"c": step("c", "import time; time.sleep(60)"), "d": step("d")}
    assert not run(seconds=0.3)[0]
    known |= {"b": step("b"), "c": step("c")}
    assert run() == (True, "cdb")
    assert run() == (True, "")
    assert run("c") == (True, "c")
    monkeypatch.setattr(gpu, "_fingerprint", lambda: "edited")
    assert run() == (True, "abcd")
