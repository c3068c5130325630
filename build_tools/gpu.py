"""`python -m build_tools.gpu [STEP ...]`: check the CUDA code on a GPU machine without a network.

Run the step `pack` beforehand on a machine with one, and copy the checkout with its `carry/`.
With no step named, it goes on with those that have not passed on these sources.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from build_tools import BUILD, ROOT

CARRY = ROOT / "carry"
STEP_SECONDS = 540
_SITE = BUILD / "gpu-site"
_WHEELS = ["pccm", "pybind11", "ninja", "pytest", "pytest-xdist", "shapely", "tqdm", "matplotlib"]
# These would bring in torch, or builds for another CUDA.
_BARE_WHEELS = ["cumm==0.7.11", "spconv-triton"]
_SOURCES = ["benchmarks", "build_tools", "codegen", "include", "tests", "voxelops"]
_CORE = ["tests/ops/conv", "tests/ops/maps", "tests/ops/voxels", "tests/sparse"]

Step = list[list[str]]


def _pack(python_version: str) -> Step:
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
    download += ["-d", str(CARRY / "wheels"), f"--python-version={python_version}"]
    return [[*download, *_WHEELS], [*download, "--no-deps", *_BARE_WHEELS]]


def steps(rehearsal: bool) -> dict[str, Step]:
    """The most valuable first. A rehearsal has no compute-sanitizer, and takes small samples."""
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--tb=short", "-m", "not integration"]
    sampled = [*pytest, "--every=50"] if rehearsal else pytest
    tests = [*sampled, "-k", "emulated" if rehearsal else "cuda"]
    workers = [] if rehearsal else ["--numprocesses=8"]
    program = [*python, "build_tools.emulated"] if rehearsal else python
    timed = ["--only=pillars", "--seconds=0"] if rehearsal else ["--device=cuda", "--seconds=1"]
    benchmarks = [*program, "benchmarks", *timed]

    def sanitized(tool: str) -> Step:
        # initcheck has to see torch's kernels too, or it takes what they wrote for unwritten.
        ours = [] if tool == "initcheck" else ["--kernel-name", "kns=vx"]
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *ours]
        files = ["tests/sweeps/test_repeatable.py", "tests/ops/conv/test_tiles.py"]
        return [[*([] if rehearsal else sanitizer), *tests, *files]]

    # The machine's own NumPy is the one that its torch was tried with.
    wheels = [str(w) for w in CARRY.glob("wheels/*.whl") if not w.name.startswith("numpy-")]
    install = [*python, "pip", "install", "-q", "--no-index", "--no-deps", f"--target={_SITE}"]
    installed = [[*install, *wheels]] if wheels and not _SITE.exists() else []
    return {
        "build": [*installed, [*python, "build_tools"]],
        "check": [[*program, "voxelops", "check", *["--rows=30"] * rehearsal]],
        "core": [[*tests, *workers, *_CORE]],
        "speed": [[*benchmarks, "voxels", *["maps", "conv"] * (not rehearsal)]],
        "memcheck": sanitized("memcheck"),
        "tests": [[*tests, *workers, *(f"--ignore={folder}" for folder in _CORE)]],
        "fuzz": [[*sampled, *workers, "tests/sweeps/test_fuzz.py"]],
        **{tool: sanitized(tool) for tool in ("racecheck", "synccheck", "initcheck")},
        "benchmarks": [[*benchmarks, *["voxels"] * rehearsal]],
    }


def _environment(name: str, rehearsal: bool) -> dict[str, str]:
    environment = {**os.environ, "VOXELOPS_BACKENDS": "emulated-0" if rehearsal else "cuda"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(_SITE)])
    environment["PATH"] += os.pathsep + str(_SITE / "bin")
    if (CARRY / "data").exists():
        environment.setdefault("VOXELOPS_DATA", str(CARRY / "data"))
    if rehearsal and name != "pack":
        environment["PIP_NO_INDEX"] = "1"
    if name in ("memcheck", "initcheck"):  # or a fault would stay inside torch's pool, unseen
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    return environment


def _run(step: Step, environment: Mapping[str, str], log: Path, seconds: float) -> str:
    deadline = time.monotonic() + seconds
    with log.open("w") as output:
        for command in step:
            if not shutil.which(command[0], path=environment["PATH"]):
                return f"{command[0]} not found"
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                if status := process.wait(deadline - time.monotonic()):
                    return f"failed with status {status}"
            except subprocess.TimeoutExpired:
                return "timed out"
            finally:
                if process.poll() is None:  # with its workers, which would keep the card busy
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
    return "ok"


def _fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for folder in _SOURCES for path in (ROOT / folder).rglob("*")):
        if path.suffix in (".py", ".h") and path.name != "_kernels.py":
            digest.update(path.read_bytes())
    return digest.hexdigest()


def run_steps(
    known: Mapping[str, Step], named: Sequence[str], folder: Path, seconds: float, rehearsal: bool
) -> bool:
    """Run for at most `seconds`, keep the results and logs in `folder`, and say if all passed."""
    folder.mkdir(parents=True, exist_ok=True)
    record, sources = folder / "results.json", _fingerprint()
    results = json.loads(record.read_text()).get(sources, {}) if record.exists() else {}
    # Steps that were never tried come before those that failed, so that a resumed run advances.
    left = [name for name in known if results.get(name, [""])[0] != "ok"]
    todo = named or sorted(left, key=lambda name: name in results and name != "build")
    if not named and "build" in known and "build" not in todo and todo:
        todo = ["build", *todo]  # this may be another machine; if not, it takes a moment
    deadline = time.monotonic() + seconds
    for name in todo:
        start, log = time.monotonic(), folder / f"{name}.log"
        allowed = min(STEP_SECONDS, deadline - start)
        print(f"== {name}, into {log}", flush=True)
        result = _run(known[name], _environment(name, rehearsal), log, allowed)
        print(*log.read_text(errors="replace").splitlines()[-15:], sep="\n", flush=True)
        if result == "timed out" and allowed < STEP_SECONDS:
            results.pop(name, None)
            break
        results[name] = result, f"{time.monotonic() - start:.0f}"
        record.write_text(json.dumps({sources: results}))
        if name == "build" and result != "ok":
            break
    print("\n| Step | Result | Seconds |\n|---|---|--:|")
    for name in named or known:
        print(f"| {name} | {' | '.join(results.get(name, ['to do', '']))} |")
    return all(results.get(name, [""])[0] == "ok" for name in named or known)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m build_tools.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"pack, {', '.join(steps(False))}")
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's, for pack")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="by default in build/")
    parser.add_argument("--rehearse", action="store_true", help="on the emulation, with no GPU")
    args = parser.parse_args()
    known = steps(args.rehearse)
    if "pack" in args.steps:
        if len(args.steps) > 1:
            parser.error("pack runs alone, on the machine with a network")
        known["pack"] = _pack(args.python_version)
        if scans := os.environ.get("VOXELOPS_DATA"):
            copy = shutil.copyfile
            shutil.copytree(scans, CARRY / "data", dirs_exist_ok=True, copy_function=copy)
    if unknown := set(args.steps) - known.keys():
        parser.error(f"steps must be among pack, {', '.join(known)}, got {', '.join(unknown)}")
    folder = args.results or BUILD / ("gpu-rehearsal" if args.rehearse else "gpu")
    passed = run_steps(known, args.steps, folder, 60 * args.minutes, args.rehearse)
    if args.rehearse:
        print("\nThis was a rehearsal: nothing ran on a GPU or under compute-sanitizer.")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
