import inspect
import re
import subprocess
import sys

import pytest
import torch

import voxelops
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
DOCSTRINGS = {
    name: inspect.cleandoc(getattr(module, name).__doc__)
    for module in (voxelops, voxelops.nn)
    for name in module.__all__
}


def snippets(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


@pytest.mark.integration
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_snippets_run(page, tmp_path):
    """In a process and a folder of their own, since some switch the drop-ins on or write files."""
    (script := tmp_path / "page.py").write_text(snippets(page.read_text()))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if snippets(text)])
def test_a_docstrings_call_gives_what_its_comment_says(name):
    """The comment on the last line has the result's shape, or its value."""
    *lines, last = snippets(DOCSTRINGS[name]).splitlines()
    call, _, comment = last.partition("  # ")
    names = {"torch": torch, "voxelops": voxelops}
    exec("\n".join([*lines, f"result = {call}"]), names)
    if comment:
        result = names["result"]
        assert (list(result.shape) if torch.is_tensor(result) else result) == eval(comment)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_troubleshooting_quotes_the_real_messages():
    folders = [ROOT / name for name in ("voxelops", "include", "build_tools")]
    paths = [path for folder in folders for end in ("*.py", "*.h") for path in folder.rglob(end)]
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    joined = re.sub(r'"\n *f?"', "", source)  # a message may run over several lines
    page = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    parts = {part.strip() for quote in re.findall(r'"(.+?)"', page) for part in quote.split("...")}
    of_others = {"device-side assert triggered", "ai.voxelops:", "is not a registered function/op"}
    of_others.add("Could not guard on data-dependent expression")
    assert len(parts) > len(of_others)
    assert {part for part in parts - of_others if part not in joined} == set()
