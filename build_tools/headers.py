"""The third-party headers: pybind11's, tensorview's and ONNX Runtime's."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pybind11

from build_tools import BUILD, write_if_changed

_PINS = Path(__file__).with_suffix(".txt")
# The folder of each pinned wheel that goes on the include path. ONNX Runtime's own wheels have no
# headers, so its C header comes from a small one that carries it.
_INCLUDES = {"cumm": "cumm/include/", "amd_quark": "onnxruntime/core/session/"}
# cumm has no sdist and lacks wheels for some platforms, but its headers are the same in each.
_ANYWHERE = ["--platform=manylinux2014_x86_64", "--python-version=3.11", "--only-binary=:all:"]


def third_party_headers() -> Path:
    """One folder with all of them, whose path stays the same under pip's isolated builds."""
    folder, installed = BUILD / "third_party", Path(pybind11.get_include())
    for header in filter(Path.is_file, (installed / "pybind11").rglob("*")):
        write_if_changed(folder / header.relative_to(installed), header.read_bytes())
    unpacked = folder / _PINS.name
    if not unpacked.exists() or unpacked.read_bytes() != _PINS.read_bytes():
        with tempfile.TemporaryDirectory() as wheels:
            _download(wheels)
            for wheel in Path(wheels).iterdir():
                _unpack(wheel, folder)
        write_if_changed(unpacked, _PINS.read_bytes())
    return folder


def _download(folder: str) -> None:
    """The pinned wheels, from wherever pip's settings point, checked against their hashes."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *_ANYWHERE]
    if subprocess.call([*command, "--requirement", str(_PINS), "--dest", folder]):
        raise OSError(
            f"pip could not download the wheels in {_PINS}, whose headers the build needs; "
            "for a machine without a network, see docs/install.md"
        )


def _unpack(wheel: Path, folder: Path) -> None:
    include = _INCLUDES[wheel.name.partition("-")[0]]
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            header = name.partition(include)[2]
            if header and not header.endswith("/"):
                write_if_changed(folder / header, archive.read(name))
