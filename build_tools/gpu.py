"""`python -m build_tools.gpu [STEP ...]`: build, test, sanitize and time the CUDA code."""

import argparse
import subprocess
import sys

from build_tools import ROOT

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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m build_tools.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)}; else all")
    args = parser.parse_args()
    if unknown := [name for name in args.steps if name not in STEPS]:
        parser.error(f"steps must be among {', '.join(STEPS)}, got {unknown[0]}")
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
