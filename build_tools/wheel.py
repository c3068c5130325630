"""Build a wheel, with CUDA if nvcc is found. It needs the tools in wheel.txt."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from build_tools import BUILD, ROOT, cuda
from build_tools.toolchain import System, processor, system


def build_wheel(folder: Path) -> Path:
    """It bundles no library: the threads are torch's, and the rest is the system's."""
    folder.mkdir(parents=True, exist_ok=True)
    # setuptools would pack whatever an earlier build left there.
    for stale in (*BUILD.glob("lib.*"), *BUILD.glob("bdist.*")):
        shutil.rmtree(stale)
    with tempfile.TemporaryDirectory() as temporary:
        plain, tagged = Path(temporary, "plain"), Path(temporary, "tagged")
        tag = f"-C--build-option=--plat-name={platform_tag()}"
        _run("build", "--wheel", "-Cquiet=1", tag, "--outdir", plain, ROOT)
        wheel = _only(plain)
        if system() is System.LINUX:
            _run("auditwheel", "repair", "--wheel-dir", tagged, wheel)
            wheel = _only(tagged)
        return Path(shutil.move(wheel, folder / wheel.name))


def platform_tag() -> str:
    """The compiler's. Python's own may be another, or name two processors as on macOS."""
    arm = processor() in ("aarch64", "arm64")
    if system() is System.MACOS:
        oldest = os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", "11.0")
        return f"macosx-{oldest}-{'arm64' if arm else 'x86_64'}"
    if system() is System.WINDOWS:
        return "win-arm64" if arm else "win-amd64"
    return f"linux-{processor()}"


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
