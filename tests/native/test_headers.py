"""The pinned wheels, taken from a folder as on a machine without a network."""

import hashlib
import zipfile

import pytest

from build_tools import headers

pytestmark = pytest.mark.integration


@pytest.fixture
def pin(monkeypatch, tmp_path):
    """`pin(text)` offers a wheel with that header, and pins it."""
    wheel, pins = tmp_path / "cumm-1.0-py3-none-any.whl", tmp_path / "headers.txt"
    monkeypatch.setattr(headers, "BUILD", tmp_path / "build")
    monkeypatch.setattr(headers, "_PINS", pins)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))

    def pinned(text):
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("cumm/include/tensorview/tensor.h", text)
            archive.writestr("cumm-1.0.dist-info/METADATA", "Name: cumm\nVersion: 1.0\n")
            archive.writestr("cumm-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        pins.write_text(f"cumm==1.0 --hash=sha256:{digest}")
        return wheel

    return pinned


def test_a_wheel_is_needed_once_for_each_pin(pin):
    for text in ("first", "second"):
        wheel = pin(text)
        header = headers.third_party_headers() / "tensorview" / "tensor.h"
        wheel.unlink()
        headers.third_party_headers()
        assert header.read_text() == text


def test_a_wheel_with_another_hash_is_refused(pin, tmp_path, capfd):
    with zipfile.ZipFile(pin("first"), "a") as archive:
        archive.writestr("cumm/include/more.h", "")
    with pytest.raises(OSError, match=r"could not download.*without a network"):
        headers.third_party_headers()
    assert "DO NOT MATCH THE HASHES" in capfd.readouterr().err
    assert not list(tmp_path.rglob("tensorview"))
