"""What the tests themselves may depend on."""

import ast
import re

import pytest

from tests.support import ROOT

TESTS = ROOT / "tests"
SOURCES = sorted(TESTS.rglob("*.py"))


def imported(path):
    """The full names of all that a file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names)


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        (r"(benchmarks|examples)\b", []),
        (r"voxelops(\.\w+)*\._(?!_)", ["support/internals.py"]),
    ],
)
def test_imports(pattern, allowed):
    users = [path for path in SOURCES if any(re.match(pattern, name) for name in imported(path))]
    assert [path.relative_to(TESTS).as_posix() for path in users] == allowed


@pytest.mark.parametrize("name", sorted(path.name for path in TESTS.glob("support/*references.py")))
def test_references_share_no_code_with_the_product(name):
    packages = {module.partition(".")[0] for module in imported(TESTS / "support" / name)}
    assert not packages & {"voxelops", "codegen", "tests"}


def test_the_folder_named_torch_is_no_package():
    """It would hide torch from a script in tests/, such as smoke.py."""
    assert not (TESTS / "torch" / "__init__.py").exists()


def test_torchs_private_names_stay_in_their_files():
    def is_user(path):
        text = " ".join([*imported(path), path.read_text()])
        return re.search(r"(?<![\w.])torch(\.\w+)*\._(?!_)", text)

    package = ROOT / "voxelops"
    users = {
        path.relative_to(package).as_posix() for path in package.rglob("*.py") if is_user(path)
    }
    assert users == {"_runtime/torch_private.py", "compat/_hook/cpu.py"}
