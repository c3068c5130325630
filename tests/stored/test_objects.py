"""Pickles and state dicts of every release open, and give that release's results."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch

from tests.stored import interface, objects
from tests.stored.releases import HERE, RELEASES, assert_as_released, every, files, tensors


def load(release, name):
    return pickle.loads(files(release, "objects")[f"pickles/{name}"])


def assert_works(value, release, name):
    results = objects.CASES[name].use(value, tensors(release, "objects", "inputs.pt"))
    assert_as_released(results, tensors(release, "objects", f"results/{name}")["results"])


@every("objects", "pickles")
def test_a_pickle_works_as_it_did(release, name):
    value, settings = (
        load(release, name),
        tensors(release, "objects", f"results/{name}")["settings"],
    )
    assert {key: getattr(value, key) for key in settings} == settings
    assert repr(value)
    assert_works(value, release, name)


@every("objects", "pickles")
def test_a_loaded_object_can_be_stored_again(release, name):
    assert_works(pickle.loads(pickle.dumps(load(release, name))), release, name)
    assert_works(copy.deepcopy(load(release, name)), release, name)


@every("objects", "pickles")
def test_a_new_object_has_the_released_type_and_settings(release, name):
    value = objects.CASES[name].make(tensors(release, "objects", "inputs.pt"))
    settings = tensors(release, "objects", f"results/{name}")["settings"]
    settings.pop("first_time", None)  # a clock's reading
    assert type(value) is type(load(release, name))
    assert {key: getattr(value, key) for key in settings} == settings


@every("objects", "states")
def test_a_state_dict_loads_into_a_new_layer(release, name):
    torch.manual_seed(1)  # other weights than the stored ones
    layer = objects.CASES[name].make(tensors(release, "objects", "inputs.pt"))
    state = tensors(release, "objects", f"states/{name}")
    layer.load_state_dict(state)
    assert list(layer.state_dict()) == list(state)
    assert_works(layer, release, name)


@pytest.mark.parametrize("release", RELEASES)
def test_pickled_functions_and_classes_are_the_public_ones(release):
    named = pickle.loads(files(release, "objects")["references.pickle"])
    assert [p for p, text in named.items() if pickle.loads(text) is not interface.resolve(p)] == []


@pytest.mark.integration
@pytest.mark.parametrize("release", RELEASES)
def test_pickles_open_in_a_process_that_has_imported_nothing(release):
    code = """if True:
        import pickle, sys, zipfile
        archive = zipfile.ZipFile(sys.argv[1])
        texts = [archive.read(name) for name in archive.namelist() if name.startswith("pickles/")]
        texts += pickle.loads(archive.read("references.pickle")).values()
        print(len([pickle.loads(text) for text in texts]))
    """
    command = [sys.executable, "-c", code, HERE / release / "objects.zip"]
    assert int(subprocess.check_output(command, cwd=HERE.parents[1], timeout=300)) > 200


@pytest.mark.parametrize("release", RELEASES[-1:])
def test_objects_of_no_release_yet_work_after_pickling(release):
    data = objects.make_inputs()
    for name, case in objects.CASES.items():
        if f"pickles/{name}" not in files(release, "objects"):
            stored = pickle.dumps(value := case.make(data))
            assert_as_released(case.use(pickle.loads(stored), data), case.use(value, data))


def test_every_public_class_has_a_case():
    data = objects.make_inputs()
    made = {type(case.make(data)) for case in objects.CASES.values()}
    classes = {p: v for p, v in interface.public_objects().items() if isinstance(v, type)}
    missing = {path.partition(":")[2] for path, cls in classes.items() if cls not in made}
    assert missing <= interface.GIVEN  # which are stored inside the tensors that have keys
