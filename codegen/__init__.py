"""The generator: every op's declaration, and the pccm classes that emit what follows from it."""

from pccm.core import CodeGenerator

from codegen.bindings import structs
from codegen.bindings.entries import Entries
from codegen.bindings.pybind import Module
from codegen.boxes import Boxes
from codegen.conv import Conv
from codegen.core import kernel
from codegen.core.target import Target
from codegen.hash import Hash
from codegen.lookup import Lookup
from codegen.maps import Maps
from codegen.points import Points
from codegen.pool import Pool
from codegen.roi import Roi
from codegen.scatter import Scatter
from codegen.sort import Sort
from codegen.splat import Splat
from codegen.stacked import Stacked
from codegen.voxels import Voxels

# The slowest to compile come first.
FAMILIES = [
    Conv(),
    Maps(),
    Boxes(),
    Points(),
    Voxels(),
    Roi(),
    Pool(),
    Scatter(),
    Sort(),
    Splat(),
    Lookup(),
    Hash(),
    Stacked(),
]


def generate(target: Target) -> dict[str, str]:
    """The text of every header and source file of one target, by relative path."""
    classes = [*(Entries(family, target) for family in FAMILIES), Module(FAMILIES, target)]
    generator = CodeGenerator([])
    headers, sources, _ = generator.code_generation(generator.build_graph(classes))
    files = {path: section.to_string() + "\n" for path, section in (headers | sources).items()}
    for family in FAMILIES:
        kernels = kernel.headers(family.name, family.kernels, target)
        emitted = {"declared": structs.header(family), **kernels, **family.emitted(target)}
        files |= {f"vx/{family.name}/{name}.h": text for name, text in emitted.items()}
        for unit in () if target.is_cpu else family.cuda_units:
            path = f"vx/cuda/{family.name}/units/{unit}{target.suffix}"
            files[path] = f"#include <voxelops/{family.name}/{unit}.h>\n"
    return files
