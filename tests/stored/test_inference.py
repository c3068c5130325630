"""Stored frozen and int8 models open, and give the stored results with every set of kernels."""

import io
import pickle

import pytest
import torch

from tests.stored.releases import HERE, assert_as_released, files, tensors
from tests.stored.write_inference import made, result

ARCHIVES = sorted(path.stem for path in (HERE / "inference").glob("*.zip"))


def every(folder):
    paths = [(archive, path) for archive in ARCHIVES for path in files("inference", archive)]
    found = [(a, path.partition("/")[2]) for a, path in paths if path.startswith(f"{folder}/")]
    assert found
    return pytest.mark.parametrize(("archive", "name"), found)


def assert_works(model, archive, name, device="cpu"):
    inputs = [tensor.to(device) for tensor in tensors("inference", archive, "inputs")]
    actual = result(name, model, inputs).cpu()
    assert_as_released(actual, tensors("inference", archive, f"results/{name}"))


@every("pickles")
def test_a_pickle_works_as_it_did(device, archive, name):
    model = pickle.loads(files("inference", archive)[f"pickles/{name}"]).to(device)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_works(model, archive, name, device)


@every("states")
def test_a_state_dict_loads_into_a_new_copy(isa, archive, name):
    torch.manual_seed(1)  # other weights than the stored ones
    model = made(name, tensors("inference", archive, "inputs"))
    model.load_state_dict(tensors("inference", archive, f"states/{name}"))
    assert_works(model, archive, name)


@every("programs")
def test_a_program_works_as_it_did(archive, name):
    stored = files("inference", archive)
    if torch.__version__ < stored["torch"].decode():
        pytest.skip("torch does not open programs of a later version")
    assert_works(torch.export.load(io.BytesIO(stored[f"programs/{name}"])).module(), archive, name)
