"""Build a manylinux wheel, with CUDA if nvcc is found. `./run wheel` installs the tools first."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from build_tools import BUILD, ROOT, cuda

_OPENMP = "libgomp.so.1"


def build_wheel(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # setuptools would pack whatever an earlier build left there.
    for stale in (*BUILD.glob("lib.*"), *BUILD.glob("bdist.*")):
        shutil.rmtree(stale)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        _run("build", "--wheel", "-Cquiet=1", "--outdir", work / "plain", ROOT)
        _run("wheel", "unpack", "--dest", work / "files", _only(work / "plain"))
        _bundle_openmp(_only(work / "files"))
        (work / "bundled").mkdir()
        _run("wheel", "pack", "--dest-dir", work / "bundled", _only(work / "files"))
        _run("auditwheel", "repair", "--wheel-dir", work / "tagged", _only(work / "bundled"))
        wheel = _only(work / "tagged")
        return Path(shutil.move(wheel, folder / wheel.name))


def _bundle_openmp(files: Path) -> None:
    """Under its own name, so that the loader takes torch's copy instead where that is loaded.

    auditwheel would rename it, and two runtimes would then keep two pools of spinning threads.
    """
    bundled = files / "voxelops3d.libs" / _OPENMP
    for library in list(files.rglob("*.so")):
        needed = subprocess.check_output(["ldd", library], text=True)
        if found := re.search(rf"{_OPENMP} => (.+) \(0x", needed):
            bundled.parent.mkdir(exist_ok=True)
            shutil.copy(found[1], bundled)
            path = f"$ORIGIN/{os.path.relpath(bundled.parent, library.parent)}"
            subprocess.run(["patchelf", "--set-rpath", path, library], check=True)


def _only(folder: Path) -> Path:
    (path,) = folder.iterdir()
    return path


def _run(module: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run wheel", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist", help="else dist/")
    folder = parser.parse_args().folder
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    # A wheel is for other machines' cards.
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", cuda.DEFAULT_ARCHITECTURES)
    try:
        cards = f"CUDA {' '.join(cuda.architectures())}" if cuda.find_nvcc() else "no CUDA"
        print(f"building a wheel for the CPU and {cards}", flush=True)
        print(f"wrote {build_wheel(folder)}")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
