"""Fills in the pages that come from the repository's root, and the ONNX operator set."""

import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent))

from codegen import FAMILIES
from codegen.bindings.onnx import reference

ROOT = Path(__file__).resolve().parent.parent
COPIES = {"changelog.md": "CHANGELOG.md", "contributing.md": "CONTRIBUTING.md"}


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    if name := COPIES.get(page.file.src_uri):
        text = (ROOT / name).read_text()
        return text.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
    return markdown.replace("<!-- operators -->", reference(FAMILIES))
