"""Every name, signature and operator schema of a release still serves its callers."""

import pytest
import torch

from tests.stored import interface
from tests.stored.releases import RELEASES, described

every_release = pytest.mark.parametrize("release", RELEASES)


def _is_built_by_torch(cls):
    builders = [base for base in cls.__mro__ if "__init__" in vars(base)]
    return builders[0].__module__.startswith("torch.")


@every_release
def test_names_and_signatures(release):
    broken = {}
    for path, released in described(release)["names"].items():
        try:
            value = interface.resolve(path)
        except (ImportError, AttributeError) as error:
            broken[path] = [str(error)]
            continue
        if isinstance(value, type) and _is_built_by_torch(value):
            continue  # its arguments are those of the installed version
        if released and (found := interface.breaks(released, interface.signature(value))):
            broken[path] = found
    broken.pop("voxelops:VoxelGrid.around", None)  # the changelog has its new default
    assert broken == {}


@every_release
@pytest.mark.parametrize("module", ["voxelops", "voxelops.nn", "voxelops.compat.spconv.pytorch"])
def test_star_imports(release, module):
    paths = [path.partition(":") for path in described(release)["names"]]
    released = {name for home, _, name in paths if home == module and "." not in name}
    assert released <= set(interface.resolve(module).__all__)


@every_release
def test_base_classes(release):
    pairs = [(path, base) for path, bases in described(release)["bases"].items() for base in bases]
    assert [pair for pair in pairs if not issubclass(*map(interface.resolve, pair))] == []


@every_release
def test_operator_schemas(release):
    current = [torch._C.parse_schema(text) for text in interface.schemas()]
    for text in described(release)["schemas"]:
        released = torch._C.parse_schema(text)
        assert any(schema.is_backward_compatible_with(released) for schema in current), text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(a, b=1, *, c=2)", "(a, b=1, d=None, *, e=0, c=2)"),
        ("(a, *, c=2)", "(a=0, c=2, **more)"),
        ("(a, /, b)", "(renamed, b)"),
        ("(*args, **kwargs)", "(*rest, d=1, **options)"),
    ],
)
def test_additions_are_accepted(old, new):
    assert interface.breaks(old, new) == []


@pytest.mark.parametrize(
    "new",
    [
        "(renamed, b=1, *, c=2)",
        "(a, d=0, b=1, *, c=2)",
        "(a, *, b=1, c=2)",
        "(a, /, b=1, *, c=2)",
        "(a, b, *, c=2)",
        "(a, b=0, *, c=2)",
        "(a, b=1, *, c=3)",
        "(a, b=1)",
        "(a, b=1, *, c=2, d)",
    ],
)
def test_breaking_changes_are_seen(new):
    assert interface.breaks("(a, b=1, *, c=2)", new)


@pytest.mark.parametrize("new", ["(a, **kwargs)", "(a, *args)", "(a, b=0, *args, **kwargs)"])
def test_lost_variadics_are_seen(new):
    assert interface.breaks("(a, *args, **kwargs)", new)
