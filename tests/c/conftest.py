import pytest

from codegen.core.target import Target
from tests.support.c_library import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """With the emulation as its CUDA device."""
    return Library(tmp_path_factory.mktemp("emulated"), [Target.CPU, Target.EMULATED])
