"""The exported programs of every release give its results and gradients."""

import functools
import io
import logging
import subprocess
import sys
from unittest import mock

import pytest
import torch

from tests.stored import programs
from tests.stored.releases import (
    HERE,
    RELEASES,
    assert_as_released,
    described,
    every,
    files,
    tensors,
)


def require_torch(release):
    if torch.__version__ < (needed := described(release)["torch"]):
        pytest.skip(f"torch does not open programs of a later version, and these are of {needed}")


@functools.cache
def load(release, name):
    require_torch(release)
    # torch's warning about a pickled example input has a bad format, which pytest would raise.
    with mock.patch.object(logging.getLogger("torch._export.serde.serialize"), "disabled", True):
        return torch.export.load(io.BytesIO(files(release, "programs")[f"programs/{name}"]))


@every("programs", "programs")
def test_a_program_works_as_it_did(release, name):
    stored = tensors(release, "programs", f"results/{name}")
    module = load(release, name).module()
    results = programs.run(name.removesuffix(".pt2"), module, stored["inputs"])
    assert_as_released(results, stored["results"])


@pytest.mark.parametrize("release", RELEASES)
def test_the_programs_use_every_operator(release):
    """With those of the releases before it."""
    so_far = RELEASES[: RELEASES.index(release) + 1]
    stored = [load(r, path.partition("/")[2]) for r in so_far for path in files(r, "programs")]
    targets = {str(node.target).removesuffix(".default") for p in stored for node in p.graph.nodes}
    operators = [schema.partition("(")[0] for schema in described(release)["schemas"]]
    assert {name.replace("::", ".") for name in operators} <= targets


@pytest.mark.integration
@pytest.mark.parametrize("release", RELEASES)
def test_importing_voxelops_is_enough_to_run_them(release):
    require_torch(release)
    code = """if True:
        import io, sys, zipfile, torch, voxelops
        archive = zipfile.ZipFile(sys.argv[1])
        for name in archive.namelist():
            if name.startswith("programs/"):
                program = torch.export.load(io.BytesIO(archive.read(name)))
                program.module()(*program.example_inputs[0])
                print(name)
    """
    command = [sys.executable, "-c", code, HERE / release / "programs.zip"]
    ran = subprocess.check_output(command, cwd=HERE.parents[1], text=True, timeout=600).split()
    assert ran == [name for name in files(release, "programs") if name.startswith("programs/")]
