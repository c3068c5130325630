"""`python -m build_tools.gpu [STEP ...]`: check the CUDA code on a GPU machine without a network.

Run the step `pack` beforehand on a machine with one, and copy the checkout with its `carry/`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from typing import NamedTuple

from build_tools import BUILD, ROOT

CARRY = ROOT / "carry"
_SITE = BUILD / "gpu-site"
_WHEELS = ["pccm", "pybind11", "ninja", "pytest", "pytest-xdist", "shapely", "tqdm", "matplotlib"]
# These would bring in torch, or builds for another CUDA.
_BARE_WHEELS = ["cumm==0.7.11", "spconv-triton"]
_PYTEST = ["-m", "pytest", "-q", "--tb=short", "-k", "cuda", "-m", "not integration"]


class Step(NamedTuple):
    seconds: int
    commands: list[list[str]]


def _steps(python_version: str) -> dict[str, Step]:
    """The four steps after `pack` have ten minutes between them."""
    python = sys.executable
    pip = [python, "-m", "pip"]
    download = [*pip, "download", "-q", "--only-binary=:all:", "-d", str(CARRY / "wheels")]
    download.append(f"--python-version={python_version}")
    install = [*pip, "install", "-q", "--no-index", "--no-deps", f"--target={_SITE}"]
    # The machine's own NumPy is the one that its torch was tried with.
    install += [str(w) for w in CARRY.glob("wheels/*.whl") if not w.name.startswith("numpy-")]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name", "kns=vx"]
    sampled = [python, *_PYTEST, "tests/test_repeatable.py"]
    return {
        "pack": Step(600, [[*download, *_WHEELS], [*download, "--no-deps", *_BARE_WHEELS]]),
        "build": Step(150, [*([] if _SITE.exists() else [install]), [python, "-m", "build_tools"]]),
        "test": Step(120, [[python, *_PYTEST, "--numprocesses=8"]]),
        "sanitize": Step(
            140, [[*sanitizer, f"--tool={t}", *sampled] for t in ("memcheck", "racecheck")]
        ),
        "benchmark": Step(180, [[python, "-m", "benchmarks", "--device=cuda", "--seconds=1"]]),
    }


def _run(name: str, step: Step) -> str:
    environment = {**os.environ, "VOXELOPS_BACKENDS": "cuda"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(_SITE)])
    environment["PATH"] += os.pathsep + str(_SITE / "bin")
    if (CARRY / "data").exists():
        environment.setdefault("VOXELOPS_DATA", str(CARRY / "data"))
    if name == "sanitize":  # or an overrun would stay inside torch's pool, unseen
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    deadline = time.monotonic() + step.seconds
    for command in step.commands:
        try:
            left = deadline - time.monotonic()
            subprocess.run(command, cwd=ROOT, env=environment, timeout=left, check=True)
        except subprocess.TimeoutExpired:
            return "timed out"
        except subprocess.CalledProcessError as error:
            return f"failed with status {error.returncode}"
        except FileNotFoundError:
            return f"{command[0]} not found"
    return "ok"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m build_tools.gpu", description=__doc__)
    default = ["build", "test", "sanitize", "benchmark"]
    parser.add_argument("steps", nargs="*", default=default, help=f"pack, {', '.join(default)}")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's, for pack")
    args = parser.parse_args()
    known = _steps(args.python_version).keys()
    if unknown := set(args.steps) - known:
        parser.error(f"steps must be among {', '.join(known)}, got {', '.join(unknown)}")
    if "pack" in args.steps and (scans := os.environ.get("VOXELOPS_DATA")):
        shutil.copytree(scans, CARRY / "data", dirs_exist_ok=True, copy_function=shutil.copyfile)

    results = []
    for name in args.steps:
        step = _steps(args.python_version)[name]  # only now, since `pack` adds the wheels
        start = time.monotonic()
        results.append((name, _run(name, step), time.monotonic() - start))
        if name == "build" and results[-1][1] != "ok":
            break
    print("\n| Step | Result | Seconds |\n|---|---|--:|")
    for name, result, seconds in results:
        print(f"| {name} | {result} | {seconds:.0f} |")
    return any(result != "ok" for _, result, _ in results)


if __name__ == "__main__":
    sys.exit(main())
