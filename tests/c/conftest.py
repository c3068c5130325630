import pytest

from codegen.core.target import Target
from tests.support import backends
from tests.support.c_library import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """With CUDA where that can run."""
    return Library(tmp_path_factory.mktemp("c"), list(Target) if backends.GPU else [Target.CPU])
