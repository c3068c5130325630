import pytest
import torch


@pytest.fixture(autouse=True)
def _full_precision():
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield
