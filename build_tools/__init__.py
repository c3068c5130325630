"""Finds compilers and headers, runs the generator and ninja, and checks a GPU machine."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"


def write_if_changed(path: Path, content: bytes) -> None:
    """Leave an unchanged file's time stamp alone, so that ninja does not rebuild from it."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
