"""A program that was built against a release's `voxelops.h` still fits the library."""

import copy
import json

import pytest

from build_tools.library import header
from tests.stored.releases import HERE
from tests.support.c_library import described


def breaks(released, current):
    """The names whose meaning has changed. Only a struct that tells its size may grow."""
    found = []
    for kind, entries in released.items():
        for name, old in entries.items():
            new = current[kind].get(name)
            if kind == "structs" and new and old[0] == "size_t struct_size":
                new = new[: len(old)]
            if new != old:
                found.append(name)
    return found


@pytest.mark.parametrize("path", sorted(HERE.glob("c/*.json")), ids=lambda path: path.stem)
def test_released_headers(path):
    assert breaks(json.loads(path.read_text()), described(header())) == []


def test_changes_are_seen():
    released = described(header())
    changed = copy.deepcopy(released)
    changed["structs"]["voxelops_nms_args"].append("double more")
    assert breaks(released, changed) == []
    changed["constants"]["VOXELOPS_INT8"] += 1
    del changed["functions"]["voxelops_nms"]
    changed["structs"]["voxelops_tensor"].append("double more")
    changed["structs"]["voxelops_knn_args"].insert(1, "double more")
    due = ["VOXELOPS_INT8", "voxelops_nms", "voxelops_tensor", "voxelops_knn_args"]
    assert breaks(released, changed) == due
