"""`python -m build_tools.gpu [STEP ...]`: build, test, sanitize and time the CUDA code on a card.

For a machine without a network, run the step `pack` on one that has a network, and copy the
checkout with its `carry/` folder.
"""

import argparse
import os
import shutil
import subprocess
import sys

from build_tools import BUILD, ROOT

CARRY, _SITE = ROOT / "carry", BUILD / "gpu-site"
_WHEELS = ["pccm", "pybind11", "ninja", "pytest", "pytest-xdist", "shapely", "tqdm", "matplotlib"]
# Their requirements would bring in torch, or builds for another CUDA.
_BARE_WHEELS = ["cumm==0.7.11", "spconv-triton"]
_PYTHON = [sys.executable, "-m"]
_TESTS = [*_PYTHON, "pytest", "-q", "--tb=short", "-m", "cuda and not integration"]


def _sanitized(tool: str) -> list[str]:
    # initcheck has to see torch's kernels too, or it takes what they wrote for unwritten.
    ours = [] if tool == "initcheck" else ["--kernel-name", "kns=vx"]
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *ours]
    files = ["tests/sweeps/test_repeatable.py", "tests/ops/conv/test_tiles.py"]
    files.append("tests/ops/conv/test_variants.py")
    # An overrun would stay inside torch's pool, unseen.
    return ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", *sanitizer, *_TESTS, *files]


STEPS = {
    "build": [*_PYTHON, "build_tools"],
    "check": [*_PYTHON, "voxelops", "check"],
    "tests": [*_TESTS, "--numprocesses=8"],
    **{tool: _sanitized(tool) for tool in ("memcheck", "racecheck", "synccheck", "initcheck")},
    "benchmarks": [*_PYTHON, "benchmarks", "--device=cuda", "--seconds=1"],
}


def _pack(python_version: str) -> None:
    download = [*_PYTHON, "pip", "download", "-q", "--only-binary=:all:"]
    download += ["-d", str(CARRY / "wheels"), f"--python-version={python_version}"]
    subprocess.run([*download, *_WHEELS], check=True)
    subprocess.run([*download, "--no-deps", *_BARE_WHEELS], check=True)
    if scans := os.environ.get("VOXELOPS_DATA"):
        shutil.copytree(scans, CARRY / "data", dirs_exist_ok=True, copy_function=shutil.copyfile)


def _unpack() -> None:
    """The machine's own NumPy is the one that its torch was tried with."""
    wheels = [str(w) for w in CARRY.glob("wheels/*.whl") if not w.name.startswith("numpy-")]
    if wheels and not _SITE.exists():
        install = [*_PYTHON, "pip", "install", "-q", "--no-index", "--no-deps"]
        subprocess.run([*install, f"--target={_SITE}", *wheels], check=True)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(_SITE)])
    os.environ["PATH"] += os.pathsep + str(_SITE / "bin")
    if (CARRY / "data").exists():
        os.environ.setdefault("VOXELOPS_DATA", str(CARRY / "data"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m build_tools.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"pack, or some of {', '.join(STEPS)}")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's, for pack")
    args = parser.parse_args()
    if args.steps == ["pack"]:
        _pack(args.python_version)
        return 0
    if unknown := [name for name in args.steps if name not in STEPS]:
        parser.error(f"steps must be pack alone, or among {', '.join(STEPS)}, got {unknown[0]}")
    _unpack()
    statuses = {}
    for name in args.steps or STEPS:
        print(f"== {name}", flush=True)
        statuses[name] = subprocess.call(STEPS[name], cwd=ROOT)
        if statuses.get("build"):
            break
    for name, status in statuses.items():
        print(f"{name}: {f'failed with status {status}' if status else 'ok'}")
    return any(statuses.values())


if __name__ == "__main__":
    sys.exit(main())
