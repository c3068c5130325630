"""Fills the changelog and the page on the ONNX operator set, when MkDocs builds them."""

import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent))

from codegen import FAMILIES
from codegen.bindings.onnx import reference

CHANGELOG = Path(__file__).resolve().parent.parent / "CHANGELOG.md"


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    if page.file.src_uri == "changelog.md":
        return CHANGELOG.read_text().replace("](docs/", "](")
    return markdown.replace("<!-- operators -->", reference(FAMILIES))
