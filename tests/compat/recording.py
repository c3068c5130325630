"""What peers that are hard to build gave for the tests' inputs, so that comparisons always run.

With `VOXELOPS_RECORD=1` the installed peer runs instead, and its results replace those in
`recorded/`.
"""

import importlib
import io
import lzma
import os
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

RECORDS = os.environ.get("VOXELOPS_RECORD") == "1"


class Recording:
    """The results of one version of a peer, by the name of their test."""

    def __init__(self, package, version):
        self.package, self.version = package, version
        self.path = Path(__file__).with_name("recorded") / f"{package}-{version}.pt.xz"
        self.results = {}
        if self.path.exists():
            content = io.BytesIO(lzma.decompress(self.path.read_bytes()))
            self.results = torch.load(content, weights_only=True)

    def both(self, test, run):
        """`run(the name of a package)` for the drop-in, and for the peer."""
        if RECORDS:
            peer = importlib.import_module(self.package)
            assert peer.__version__ == self.version
            assert not peer.__name__.startswith("voxelops"), "the drop-ins must be off"
            found = run(self.package)
            self.results[test] = tree_map_only(torch.Tensor, lambda t: t.detach().clone(), found)
        assert test in self.results, f"record it with {self.package} and VOXELOPS_RECORD=1"
        return run(f"voxelops.compat.{self.package}"), self.results[test]


@contextmanager
def recording(package, version):
    yield (opened := Recording(package, version))
    if RECORDS:
        torch.save(opened.results, content := io.BytesIO())
        opened.path.write_bytes(lzma.compress(content.getvalue()))
