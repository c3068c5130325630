"""ONNX files of each version of the operator set run on today's library."""

import json

import numpy as np
import pytest
import torch

from tests.stored import releases
from tests.stored.write_onnx import signatures

pytest.importorskip("onnxruntime")
from tests.support import sessions

pytestmark = pytest.mark.integration
every_version = pytest.mark.parametrize(
    "folder", sorted(releases.HERE.glob("onnx[0-9]*")), ids=lambda path: path.name
)


@every_version
def test_a_stored_file_gives_its_results(folder, device):
    session = sessions.session(folder / "model.onnx", provider=sessions.PROVIDERS[device.type])
    stored = {name: torch.from_numpy(v) for name, v in np.load(folder / "results.npz").items()}
    points, names = stored.pop("points"), [output.name for output in session.get_outputs()]
    for _ in range(2):  # the second run has the packed weights
        found = dict(zip(names, sessions.run(session, points), strict=True))
        releases.assert_as_released(found, stored)


@every_version
def test_released_operators_keep_their_signatures(folder):
    today = signatures()
    for name, parts in json.loads((folder / "operators.json").read_text()).items():
        for title, released in parts.items():
            if title in ("Inputs", "Attributes", "Outputs"):
                assert today[name][title] == released, name
            else:  # more dtypes and choices are fine
                assert set(today[name][title]) >= set(released), name
