"""mmdetection3d and mmcv-lite, unedited, on the drop-ins. `.ci/install-detectors` installs them."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.compat import detector_checks, detectors

pytestmark = [pytest.mark.integration, detectors.needs_detectors]


@pytest.fixture(scope="module")
def elsewhere():
    """Runs a check in another process, since other tests import the real spconv."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda check, *args: pool.submit(check, *args).result()


CALLS = {
    "second": {"voxelization": 1, "convolution": 12, "suppression": 3},
    "pointpillars": {"voxelization": 1, "suppression": 3},
    "dynamic": {"voxelization": 1, "scatter": 2, "suppression": 1},
    "centerpoint": {"voxelization": 1, "convolution": 21, "suppression": 6},
}


@pytest.mark.parametrize("name", detectors.CONFIGS)
def test_every_call_of_a_prediction_gives_the_references_values(elsewhere, name):
    passed, boxes = elsewhere(detector_checks.audited_prediction, name)
    assert passed == CALLS[name]
    assert boxes > 0


def test_a_training_step_has_the_references_gradients(elsewhere):
    passed, unchanged = elsewhere(detector_checks.audited_training_step)
    gradients = {"gradient of weight": 12, "gradient of features": 11}
    assert passed == {"voxelization": 1, "convolution": 12, **gradients}
    assert unchanged == []


@pytest.mark.parametrize("where", ["convolution", "voxelization"])
def test_a_planted_fault_is_seen(elsewhere, where):
    with pytest.raises(AssertionError, match=where):
        elsewhere(detector_checks.predict_with_a_fault, where)


def test_mmcv_lite_gains_the_ops(elsewhere):
    assert elsewhere(detector_checks.ops_that_differ_through_mmcv) == []


@pytest.mark.parametrize(
    "part", ["sparse_layers", "cuda_branches", "refining_layers", "polygons", "image_ops"]
)
def test_the_rest_of_mmcv(elsewhere, part):
    elsewhere(getattr(detector_checks, f"compare_{part}"))


@pytest.mark.parametrize("part", ["encoder", "mmcv_layers"])
def test_frozen_and_int8_copies(elsewhere, part):
    elsewhere(getattr(detector_checks, f"compare_frozen_{part}"))
