"""Every operator schema that a stored program may name still takes its arguments."""

import pytest
import torch

from tests.stored import interface
from tests.stored.releases import RELEASES, described


@pytest.mark.parametrize("release", RELEASES)
def test_operator_schemas(release):
    current = [torch._C.parse_schema(text) for text in interface.schemas() + interface.scripted()]
    for text in described(release)["schemas"] + described(release).get("scripted", []):
        released = torch._C.parse_schema(text)
        assert any(schema.is_backward_compatible_with(released) for schema in current), text
