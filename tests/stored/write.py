"""`python -m tests.stored.write v2` stores what this build makes, for every later one to open."""

import argparse
import io
import json
import pickle
import re
import sys
import zipfile

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import voxelops
from tests.stored import interface, objects, programs
from tests.stored.releases import HERE, RELEASES, described
from voxelops.compat import torchsparse


def saved(tree):
    """As `torch.save` writes it, with each tensor on its own and without a graph."""
    buffer = io.BytesIO()
    torch.save(tree_map_only(torch.Tensor, lambda t: t.detach().clone(), tree), buffer)
    return buffer.getvalue()


def object_files():
    data = objects.make_inputs()
    yield "inputs.pt", saved(data)
    for name, case in objects.CASES.items():
        torch.manual_seed(0)
        value = case.make(data)
        yield f"pickles/{name}", pickle.dumps(value, protocol=4)
        if isinstance(value, torch.nn.Module) and value.state_dict():
            yield f"states/{name}", saved(value.state_dict())
        settings = objects.settings(value)
        yield f"results/{name}", saved({"settings": settings, "results": case.use(value, data)})
    named = {p: pickle.dumps(v, 4) for p, v in interface.public_objects().items() if callable(v)}
    yield "references.pickle", pickle.dumps(named, protocol=4)


def program_files():
    """Each program is run on inputs of another size than it was exported with."""
    torch.manual_seed(0)
    rng, used = np.random.default_rng(0), set()
    for name, (module, make_inputs) in programs.programs().items():
        example, inputs = make_inputs(rng, 11), make_inputs(rng, 17)
        rows = [{0: torch.export.Dim.DYNAMIC}] * len(example)
        arguments = (programs.argument(name, example),)
        program = torch.export.export(module.eval(), arguments, dynamic_shapes=[rows])
        for part in program.graph_module.modules():
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)
                if getattr(node.target, "namespace", None) == "voxelops":
                    used.add(str(node.target._schema))
        torch.export.save(program, buffer := io.BytesIO())
        results = programs.run(name, program.module(), inputs)
        torch.testing.assert_close(results, programs.run(name, module, inputs))
        yield f"programs/{name}.pt2", buffer.getvalue()
        yield f"results/{name}.pt2", saved({"inputs": inputs, "results": results})
    earlier = {schema for release in RELEASES for schema in described(release)["schemas"]}
    if unused := set(interface.schemas()) - used - earlier:
        sys.exit(f"no program of tests/stored/programs.py uses {sorted(unused)}")


def write_archive(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stored.write", description=__doc__)
    parser.add_argument("folder", help="a new one, since a release's files never change")
    folder = HERE / parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists")
    torchsparse.use("1.4")  # as the tests do
    archives = {"objects.zip": dict(object_files()), "programs.zip": dict(program_files())}
    places = "|".join(re.escape(str(place)) for place in (HERE.parents[1], sys.prefix))
    for files in archives.values():
        for name, content in files.items():
            if found := re.search(rf"{places}|site-packages|\.py\b".encode(), content):
                sys.exit(f"{name} names a file of this machine: {content[found.start() :][:99]}")
    folder.mkdir()
    for name, files in archives.items():
        write_archive(folder / name, files)
    versions = {"voxelops": voxelops.__version__, "torch": torch.__version__.partition("+")[0]}
    operators = {"schemas": interface.schemas(), "scripted": interface.scripted()}
    text = json.dumps(versions | operators, indent=1)
    (folder / "interface.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
