"""Damaged scan files of every format give points or a clear refusal, and leave nothing behind."""

import os

import numpy as np
import pytest
import torch

from tests.support import memory
from tests.support import scan_files as files
from tests.support.draws import pick
from voxelops.io import count_points, read_points, write_labels

NAMES = [*files.NAMED, "a.bin"]
ROUNDS = int(os.environ.get("VOXELOPS_FUZZ_CALLS", "3000")) // (8 * len(NAMES)) + 1
WORDS = [b"0", b"-1", b"2147483648", b"99999999999", b"1e999", b"nan", b"", b"x", b"\0", b"\n"]
every_format = pytest.mark.parametrize("name", NAMES)


def written(folder, name, count=12):
    rows = files.records(count, origin=0 if name == "a.bin" else files.ORIGIN)
    if name != "a.bin":
        return files.write(folder, name, rows)
    np.float32(rows[["x", "y", "z", "red"]].tolist()).tofile(folder / name)
    return folder / name


def damaged(rng, content):
    """Mostly in the first bytes, where a header is."""
    at = rng.integers(min(len(content), pick(rng, 130, 400, len(content))))
    head, rest = content[:at], content[at:]
    word = rest.split(maxsplit=1)[0] if rest.strip() else b""
    return head + pick(
        rng,
        b"",
        rest[rng.integers(1, 9) :],
        rest[:9] + rest,
        rng.bytes(1) + rest[1:],
        pick(rng, b"\xff" * 4, b"\0" * 4, b"\xff\xff\xff\x7f") + rest[4:],
        rest.replace(word, pick(rng, *WORDS), 1),
    )


def contents(cloud):
    return cloud.xyz.numpy().tobytes(), cloud.features.numpy().tobytes(), list(cloud.fields)


def use(source, target):
    """A file that can be read is read alike twice, and keeps its points when it gets labels."""
    cloud = read_points(source)
    assert contents(read_points(source)) == contents(cloud)
    count = count_points(source)
    assert (cloud.xyz.shape, len(cloud.features)) == ((count, 3), count)
    write_labels(source, target, torch.arange(count) % 3)
    labelled = read_points(target, 5 if source.suffix == ".bin" else None)
    torch.testing.assert_close(labelled.xyz, cloud.xyz, rtol=0, atol=0, equal_nan=True)


@every_format
@pytest.mark.filterwarnings("ignore")
def test_damage(tmp_path, memory_cap, name):
    source = written(tmp_path, name)
    clean, target = source.read_bytes(), tmp_path / f"out{source.suffix}"
    for seed in range(ROUNDS):
        source.write_bytes(damaged(np.random.default_rng([seed, NAMES.index(name)]), clean))
        try:
            with memory_cap():
                use(source, target)
            target.unlink()
        except ValueError as error:
            assert str(source) in str(error), seed  # noqa: PT017
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        assert list(tmp_path.iterdir()) == [source], seed


@every_format
def test_labels_are_written_alike_each_time(tmp_path, name):
    source = written(tmp_path, name)
    targets = [tmp_path / f"{number}{source.suffix}" for number in range(2)]
    for target in targets:
        use(source, target)
    assert targets[0].read_bytes() == targets[1].read_bytes()


@every_format
@pytest.mark.skipif(not memory.CAN_COUNT, reason="asks glibc")
def test_nothing_leaks(tmp_path, name):
    source = written(tmp_path, name)
    (cut := tmp_path / f"cut{source.suffix}").write_bytes(b"12345")

    def call():
        use(source, tmp_path / f"out{source.suffix}")
        with pytest.raises(ValueError, match="cut"):
            read_points(cut)

    call()
    handles = len(os.listdir("/proc/self/fd"))
    # The caches of the LAZ decoder's threads take some 500 calls to fill.
    memory.assert_flat(call, spells=60 if source.suffix == ".laz" else 12)
    assert len(os.listdir("/proc/self/fd")) == handles
