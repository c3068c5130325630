"""In a clone that was not built in place, as after `pip install .`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voxelops

pytestmark = pytest.mark.integration
BUILT = Path(voxelops.__file__).parent


@pytest.fixture
def clone(tmp_path):
    built = shutil.ignore_patterns("_kernels.py", "*.so", "__pycache__")
    shutil.copytree(BUILT, tmp_path / "voxelops", ignore=built)
    return tmp_path


def python(clone, path, *arguments):
    environment = os.environ | {"PYTHONPATH": str(path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)


def test_the_installed_package_runs_and_none_of_the_clone(clone):
    for path in (clone / "voxelops").rglob("*.py"):
        if path.relative_to(clone / "voxelops").as_posix() not in ("__init__.py", "_clone.py"):
            path.write_text("raise SystemExit('this is the clone')")
    done = python(clone, BUILT.parent, "-m", "voxelops", "check", "--rows=12")
    assert done.returncode == 0, done.stderr
    assert "voxelize" in done.stdout


def test_without_an_installed_package_the_error_says_how_to_build(clone):
    done = python(clone, "", "-S", "-c", "import voxelops")
    assert f"ImportError: voxelops is not built. In {clone}, run: pip install ." in done.stderr
