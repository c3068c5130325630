"""Fills the page on the ONNX operator set from the ops' declarations, when MkDocs builds it."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from codegen import FAMILIES
from codegen.bindings.onnx import reference


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("<!-- operators -->", reference(FAMILIES))
