"""`python -m build_tools.simulate ARGUMENT ...`: `python ARGUMENT ...` on the simulated card.

It sets up a torch whose kernels come with PTX, builds voxelops for it, and starts that Python.
`PTXSIM_ARCH` is the card's compute capability, 80 by default.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from build_tools import ROOT, cuda, environment_with
from build_tools.compile import build, install
from build_tools.onnx import install_operators
from codegen.core.target import Target

# PyPI's builds of torch have no PTX.
_PACKAGES = ["python=3.13", "pytorch=2.10.0=cuda129*", "pip"]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
_PREFIX = _CACHE / "voxelops" / "simulator"
_PYTHON = _PREFIX / "bin" / "python"
_REQUIREMENTS = ROOT / "tests" / "ptxsim" / "requirements.txt"


def _set_up() -> None:
    """Each part runs once, or again when what it installs has changed."""
    detectors = ROOT / ".ci" / "install-detectors"
    conda = ["micromamba", "create", "--yes", "--prefix", str(_PREFIX), "-c", "conda-forge"]
    pip = ["pip", "install", "--quiet", "--requirement", str(_REQUIREMENTS)]
    parts = {
        "conda": (" ".join(_PACKAGES), [*conda, *_PACKAGES]),
        "pip": (_REQUIREMENTS.read_text(), pip),
        "detectors": (detectors.read_text(), [str(detectors)]),
    }
    path = os.pathsep.join([str(_PYTHON.parent), os.environ["PATH"]])
    for name, (wanted, command) in parts.items():
        if (done := _PREFIX / f"{name}.done").exists() and done.read_text() == wanted:
            continue
        print(f"Installing the simulator's {name} packages into {_PREFIX}.", file=sys.stderr)
        environment = {**os.environ, "PATH": path, "CONDA_OVERRIDE_CUDA": "12.9"}
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        done.write_text(wanted)


def _settings() -> dict[str, str]:
    architecture = os.environ.get("PTXSIM_ARCH", "80")
    return {
        "PTXSIM_WATCH": os.environ.get("PTXSIM_WATCH", "vx::"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "TORCH_CUDA_ARCH_LIST": f"{architecture[:-1]}.{architecture[-1]}+PTX",
        "VOXELOPS_CPU_ONLY": "0",
        "VOXELOPS_PTX_ONLY": os.environ.get("VOXELOPS_PTX_ONLY", "1"),
        "VOXELOPS_SHARED_CUDART": "1",
    }


def _start() -> None:
    os.environ.update(_settings())
    if cuda.find_nvcc() is None:
        raise FileNotFoundError("the simulator needs nvcc from CUDA 13, on the PATH or CUDA_HOME")
    if Path(sys.prefix).resolve() != _PREFIX.resolve():
        if missing := [name for name in ("micromamba", "make") if not shutil.which(name)]:
            raise FileNotFoundError(f"the simulator needs {' and '.join(missing)} on the PATH")
        _set_up()
        os.execv(_PYTHON, [str(_PYTHON), "-m", "build_tools.simulate", *sys.argv[1:]])
    modules = [build(target) for target in Target]
    install([], ROOT / "voxelops")
    if not list((ROOT / "voxelops" / "onnx").glob("libvoxelops_onnx.*")):
        install_operators([Target.CPU], ROOT / "voxelops")
    os.environ.update(environment_with(modules))
    simulator = ROOT / "tests" / "ptxsim" / "run"
    os.execv(simulator, [str(simulator), str(_PYTHON), *sys.argv[1:]])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        _start()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
