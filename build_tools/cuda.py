"""Whether to build for CUDA, and for which architectures."""

import ctypes
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

# Jetson Orin runs no other card's machine code. Later cards compile the PTX of 9.0.
_JETSON = " 8.7" if platform.machine() == "aarch64" else ""
DEFAULT_ARCHITECTURES = f"7.5 8.0{_JETSON} 9.0+PTX 10.0 12.0"
_OLDEST = 75
# As torch reads them.
_NAMES = {
    "Kepler+Tesla": "3.7",
    "Kepler": "3.5+PTX",
    "Maxwell+Tegra": "5.3",
    "Maxwell": "5.0 5.2+PTX",
    "Pascal": "6.0 6.1+PTX",
    "Volta+Tegra": "7.2",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere+Tegra": "8.7",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell+Tegra": "11.0",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
}


def find_nvcc() -> str | None:
    """nvcc under `CUDA_HOME` or on the path; None without one or with `VOXELOPS_CPU_ONLY=1`."""
    if os.environ.get("VOXELOPS_CPU_ONLY") == "1":
        return None
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [os.path.join(home, "bin"), os.environ.get("PATH", "")]
    if "CUDA_HOME" not in os.environ:
        folders.reverse()
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def host_compiler_flags() -> list[str]:
    """Makes nvcc compile host code with `CXX`, unless `NVCC_CCBIN` names a compiler for it."""
    words = shlex.split(os.environ.get("CXX", ""))
    if not words or os.environ.get("NVCC_CCBIN"):
        return []
    # nvcc takes one program, so a launcher such as ccache is left out.
    *_, program = itertools.takewhile(lambda word: not word.startswith("-"), words)
    flags = words[words.index(program) + 1 :]
    return [f"-ccbin={program}", *(f"-Xcompiler={flag}" for flag in flags)]


def include_folder(nvcc: str) -> str:
    """The toolkit's headers, wherever its packaging put them."""
    found = re.search(r'INCLUDES="-I([^"]+)"', _settings(nvcc))
    return found[1] if found else "/usr/include"


def static_runtime(nvcc: str) -> Path:
    """The toolkit's runtime, for a library that the host compiler links."""
    listed = re.findall(r'-L([^"\s]+)', _settings(nvcc))
    folders = [*listed, Path(include_folder(nvcc), "..", "lib")]
    for archive in (Path(folder, "libcudart_static.a").resolve() for folder in folders):
        if archive.exists():
            return archive
    raise FileNotFoundError(f"the toolkit of {nvcc} has no libcudart_static.a")


def _settings(nvcc: str) -> str:
    probe = [nvcc, *host_compiler_flags(), "--dryrun", "-x", "cu", "-c", os.devnull]
    return subprocess.run(probe, capture_output=True, text=True, check=True).stderr


def architectures() -> list[str]:
    """Entries such as `8.0` or `9.0+PTX`: `TORCH_CUDA_ARCH_LIST`, the local cards, or a default."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or _local_cards() or DEFAULT_ARCHITECTURES
    if listed == "native" and not (listed := _local_cards()):
        raise ValueError("TORCH_CUDA_ARCH_LIST is native, but nvidia-smi lists no card")
    entries = set()
    for word in listed.replace(";", " ").split():
        entries.update(_NAMES.get(word, word).split())
    # Lists written for torch often begin with cards that are too old for us.
    usable = sorted((entry for entry in sorted(entries) if _number(entry) >= _OLDEST), key=_number)
    if not usable:
        raise ValueError(
            f"voxelops needs compute capability 7.5 or later, got {listed!r}; "
            "set VOXELOPS_CPU_ONLY=1 to build without CUDA"
        )
    return usable


def has_card() -> bool:
    """Whether this machine has a card that is new enough."""
    return any(_number(entry) >= _OLDEST for entry in _local_cards().split())


def known_architectures(nvcc: str) -> list[int]:
    """Those that this nvcc compiles for, as 86 for 8.6."""
    listed = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True)
    return [int(number) for number in re.findall(r"compute_(\d+)", listed)]


def within_reach(entries: list[str], known: list[int]) -> list[str]:
    """An entry that nvcc does not know becomes the PTX of the newest one before it."""
    reached = []
    for entry in entries:
        if _number(entry) in known:
            reached.append(entry)
            continue
        major, minor = divmod(max(number for number in known if number < _number(entry)), 10)
        reached.append(f"{major}.{minor}+PTX")
        warnings.warn(
            f"this nvcc does not know compute capability {entry}, so the driver will compile "
            f"{reached[-1]} at first use; a newer CUDA toolkit avoids that",
            stacklevel=2,
        )
    return list(dict.fromkeys(reached))


def toolkit_version(nvcc: str) -> tuple[int, int]:
    banner = subprocess.check_output([nvcc, "--version"], text=True)
    major, minor = re.findall(r"release (\d+)\.(\d+)", banner)[0]
    return int(major), int(minor)


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that this machine's driver supports, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def check_driver(toolkit: tuple[int, int]) -> None:
    """The module carries its toolkit's runtime, which needs a driver of that major version.

    A build with `TORCH_CUDA_ARCH_LIST` may be meant for another machine, so it only warns.
    """
    driver = driver_version()
    if driver is None or driver[0] >= toolkit[0]:
        return
    message = (
        f"nvcc is from CUDA {toolkit[0]}.{toolkit[1]}, but this machine's driver supports only "
        f"CUDA {driver[0]}.{driver[1]}, so every CUDA op would fail here. Update the driver, or "
        f"point CUDA_HOME at a CUDA {driver[0]} toolkit, or set VOXELOPS_CPU_ONLY=1"
    )
    if os.environ.get("TORCH_CUDA_ARCH_LIST", "") in ("", "native"):
        raise RuntimeError(f"{message}. To build for another machine, set TORCH_CUDA_ARCH_LIST")
    warnings.warn(message, stacklevel=2)


def gencode_flags(entries: list[str]) -> list[str]:
    flags = []
    for entry in entries:
        name = entry.removesuffix("+PTX").replace(".", "")
        flags.append(f"-gencode=arch=compute_{name},code=sm_{name}")
        if entry.endswith("+PTX"):
            flags.append(f"-gencode=arch=compute_{name},code=compute_{name}")
    return list(dict.fromkeys(flags))


def _number(entry: str) -> int:
    match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry)
    if not match:
        raise ValueError(f"TORCH_CUDA_ARCH_LIST takes entries like 8.6 or 9.0+PTX, got {entry!r}")
    return int(match[1] + match[2])


def _local_cards() -> str:
    """With PTX, so that the build also runs on later cards."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    cards = re.findall(r"^\d+\.\d\b", answer.stdout, re.MULTILINE) if answer.returncode == 0 else []
    return " ".join(f"{card}+PTX" for card in cards)
