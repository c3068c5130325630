"""Whether to build for CUDA, and for which architectures."""

import os
import re
import shutil
import subprocess

DEFAULT_ARCHITECTURES = "7.5 8.0 9.0+PTX"
_OLDEST = 75
_NAMES = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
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


def include_folder(nvcc: str) -> str:
    """The toolkit's headers, wherever its packaging put them."""
    probe = [nvcc, "--dryrun", "-x", "cu", "-c", os.devnull]
    listed = subprocess.run(probe, capture_output=True, text=True, check=True).stderr
    found = re.search(r'INCLUDES="-I([^"]+)"', listed)
    return found[1] if found else "/usr/include"


def architectures() -> list[str]:
    """Entries such as `8.0` or `9.0+PTX`: `TORCH_CUDA_ARCH_LIST`, the local cards, or a default."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or _local_cards() or DEFAULT_ARCHITECTURES
    entries = set()
    for word in listed.replace(";", " ").split():
        entries.update(_NAMES.get(word, word).split())
    # Lists written for torch often begin with cards that are too old for us.
    usable = sorted((entry for entry in entries if _number(entry) >= _OLDEST), key=_number)
    if not usable:
        raise ValueError(
            f"voxelops needs compute capability 7.5 or later, got {listed!r}; "
            "set VOXELOPS_CPU_ONLY=1 to build without CUDA"
        )
    return usable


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
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout if answer.returncode == 0 else ""
