"""The third-party headers: pybind11's and tensorview's."""

import importlib.util
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pybind11

from build_tools import BUILD, write_if_changed

# cumm has no sdist and lacks wheels for some platforms, but its headers are the same in each.
_CUMM_PIN = (
    "cumm==0.7.11 --hash=sha256:611c76672c9e0250fbded6c37147f9713f2900c59379f0c2f6da67a842aca6c5"
)
_CUMM_WHEEL = ["--platform=manylinux2014_x86_64", "--python-version=3.11", "--only-binary=:all:"]


def third_party_headers() -> Path:
    """One folder with both libraries.

    They are copied because pip's isolated environment has a new path on every build, which would
    make ninja start over.
    """
    folder = BUILD / "third_party"
    for library in (Path(pybind11.get_include(), "pybind11"), _cumm_include() / "tensorview"):
        if not library.is_dir():
            raise FileNotFoundError(f"{library} should hold the {library.name} headers")
        for header in filter(Path.is_file, library.rglob("*")):
            write_if_changed(folder / header.relative_to(library.parent), header.read_bytes())
    return folder


def _cumm_include() -> Path:
    if given := os.environ.get("CUMM_INCLUDE_PATH"):
        return Path(given)
    if (spec := importlib.util.find_spec("cumm")) and spec.origin:
        return Path(spec.origin).parent / "include"
    folder = BUILD / "cumm"
    if not (folder / "cumm").exists():
        pin = folder / "requirements.txt"
        write_if_changed(pin, _CUMM_PIN.encode())
        download = [sys.executable, "-m", "pip", "download", "--no-deps", *_CUMM_WHEEL]
        subprocess.run([*download, "-r", str(pin), "-d", str(folder)], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder, [n for n in wheel.namelist() if n.startswith("cumm/include/")])
    return folder / "cumm" / "include"
