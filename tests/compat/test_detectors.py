"""mmdetection3d and mmcv-lite, unedited, on the drop-ins. `.ci/install-detectors` installs them."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.compat import detector_checks, detectors

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(
        not importlib.util.find_spec("mmdet3d")
        and os.environ.get("VOXELOPS_REQUIRE_DETECTORS") != "1",
        reason="mmdet3d is not installed",
    ),
]


@pytest.fixture(scope="module")
def elsewhere():
    """Runs a check in another process, since other tests import the real spconv."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda check, *args: pool.submit(check, *args).result()


@pytest.mark.parametrize("name", detectors.CONFIGS)
def test_predicts(elsewhere, name):
    assert elsewhere(detector_checks.count_predictions, name) > 0


def test_second_takes_a_training_step(elsewhere):
    assert elsewhere(detector_checks.weights_that_a_step_leaves_alone) == []


def test_mmcv_lite_gains_the_ops(elsewhere):
    assert elsewhere(detector_checks.ops_that_differ_through_mmcv) == []
