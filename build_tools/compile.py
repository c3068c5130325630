"""From the generator's text to an extension module, through ninja."""

import os
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from build_tools import BUILD, ROOT, cuda, write_if_changed
from build_tools.headers import third_party_headers
from build_tools.runner import object_name, run_ninja
from build_tools.toolchain import System, accepts, compiler, python_linkage, split, system
from codegen import FAMILIES, generate
from codegen.bindings.fakes import kernels
from codegen.core.target import Target

# No contraction into fused multiply-adds, so that every target rounds shared logic alike. The
# other two flags change no value: they let loops with comparisons and square roots vectorise.
_EXACT = ["-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
# Skylake cannot cache a jump that crosses a 32-byte boundary, which costs tight loops a tenth.
_ALIGN_JUMPS = "-Wa,-mbranches-within-32B-boundaries"
_SANITIZE = ["-Og", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def installed_targets() -> list[Target]:
    if not cuda.find_nvcc():
        return [Target.CPU]
    if system() is not System.LINUX:
        raise ValueError("CUDA needs Linux or WSL. For the CPU alone, set VOXELOPS_CPU_ONLY=1")
    return [Target.CPU, Target.CUDA]


def write_sources(target: Target, folder: Path) -> list[Path]:
    """Write one target's generated files and return the translation units among them."""
    files = {folder / name: text for name, text in generate(target).items()}
    for path, text in files.items():
        write_if_changed(path, text.encode())
    return [path for path in files if path.suffix != ".h"]


def install(targets: list[Target], package: Path) -> None:
    """Build the targets and put their modules, with `_kernels.py`, into a `voxelops` folder."""
    for module in map(build, targets):
        # A new file, since a running process may have the old one mapped.
        (package / module.name).unlink(missing_ok=True)
        write_if_changed(package / module.name, module.read_bytes())
    write_if_changed(package / "_kernels.py", kernels(FAMILIES).encode())


def build(target: Target, *, sanitize: bool = False) -> Path:
    """Build one target's module, incrementally, and return its path under `build/`."""
    # Python's unit is the last to compile, minutes from now.
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise FileNotFoundError("this Python has no Python.h; install its headers (python3-dev)")
    folder = BUILD / (_variant(target) + ("-sanitized" if sanitize else ""))
    sources = write_sources(target, folder / "src")
    commands = _commands(target, folder, sanitize)
    commands["link"] += python_linkage() if target.is_cpu else []
    run_ninja(folder, commands, sources, _module_name(target))
    return folder / _module_name(target)


def op_objects(target: Target) -> list[Path]:
    """The objects of a target's module that hold its ops, and know nothing of Python."""
    folder = BUILD / _variant(target)
    sources = write_sources(target, folder / "src")
    names = [name for name in map(object_name, sources) if not name.startswith("python-")]
    run_ninja(folder, _commands(target, folder, False), sources, _module_name(target), only=names)
    return [folder / name for name in names]


def build_library(
    name: str,
    files: Mapping[str, str],
    targets: Sequence[Target],
    *,
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
) -> Path:
    """Link a binding's generated files with the objects of the modules into the library `name`.

    `targets` is the cpu target, alone or before another. The `.cc` files are host code, which sees
    the `Entries.h` of each target and, with a second one, `VX_WITH_CUDA` and CUDA's runtime.
    """
    folder = BUILD / "-".join([name.partition(".")[0], *map(_variant, targets)])
    linked = [path for target in targets for path in op_objects(target)]
    for path, text in files.items():
        write_if_changed(folder / "src" / path, text.encode())
    commands = _commands(Target.CPU, folder, False)
    commands["cc"] += [f"-I{BUILD / _variant(target) / 'src'}" for target in targets]
    commands["cc"] += ["-O1", f"-DVX_WITH_CUDA={len(targets) - 1}", *flags]
    commands["link"] += link_flags
    if Target.CUDA in targets and (nvcc := cuda.find_nvcc()):
        commands["cc"] += ["-isystem", cuda.include_folder(nvcc)]
        commands["link"] += ["-Wl,--push-state,--no-as-needed", "-ldl", "-lrt", "-Wl,--pop-state"]
        commands["link"] += _shared_runtime(nvcc)
        linked += [] if _shared_runtime(nvcc) else [cuda.static_runtime(nvcc)]
    sources = [folder / "src" / path for path in files if path.endswith(".cc")]
    run_ninja(folder, commands, sources, name, linked=linked)
    return folder / name


def _variant(target: Target) -> str:
    """A build of PTX alone has a folder for each architecture, beside the installed build's."""
    if target is Target.CUDA and _is_ptx_only():
        return "-".join(["cuda", *cuda.architectures()]).replace("+PTX", "-ptx")
    return target.value


def _is_ptx_only() -> bool:
    return os.environ.get("VOXELOPS_PTX_ONLY") == "1"


def _gencode_flags(architectures: list[str]) -> list[str]:
    flags = cuda.gencode_flags(architectures)
    if not _is_ptx_only():
        return flags
    return [*(flag for flag in flags if "code=compute_" in flag), "-lineinfo"]


def _shared_runtime(nvcc: str) -> list[str]:
    """The linker's flags for CUDA's shared runtime, or none for the static one."""
    if os.environ.get("VOXELOPS_SHARED_CUDART") != "1":
        return []
    folder = cuda.static_runtime(nvcc).parent
    options = ["--no-as-needed", f"-rpath={folder}", f"-l:{min(folder.glob('libcudart.so*')).name}"]
    return [f"-L{folder}", *(word for option in options for word in ("-Xlinker", option))]


def _module_name(target: Target) -> str:
    """As setuptools names it, also in a build for another machine."""
    suffix = os.environ.get("SETUPTOOLS_EXT_SUFFIX") or sysconfig.get_config_var("EXT_SUFFIX")
    return f"{target.module}{suffix}"


def nvcc_command(nvcc: str, architectures: list[str], folder: Path) -> list[str]:
    """What compiles the cuda target's sources under `folder`, without its files."""
    language = ["--extended-lambda", "--expt-relaxed-constexpr", "--fmad=false", "-O3"]
    device = [nvcc, *_gencode_flags(architectures), *_nvcc_host_flags()]
    return [*device, *_common_flags(Target.CUDA, folder), *language]


def _nvcc_host_flags() -> list[str]:
    return [*cuda.host_compiler_flags(), f"-Xcompiler={','.join(_host_flags())}"]


def _host_flags() -> list[str]:
    if system() is System.WINDOWS:
        return ["-D_CRT_SECURE_NO_WARNINGS", *_EXACT]
    return ["-fPIC", "-fvisibility=hidden", *_EXACT]


def _common_flags(target: Target, folder: Path) -> list[str]:
    common = ["-std=c++17", *(f"-I{path}" for path in (ROOT / "include", folder / "src"))]
    common += [] if target.is_cpu else ["-DVX_CUDA"]
    return [*common, "-isystem", str(third_party_headers())]


def _commands(target: Target, folder: Path, sanitize: bool) -> dict[str, list[str]]:
    """The command of each ninja rule, without its files."""
    flags = [*_host_flags(), *(_SANITIZE if sanitize else ["-O3" if target.is_cpu else "-O2"])]
    flags += split(os.environ.get("CXXFLAGS", ""))
    if target.is_cpu:
        flags.append("-fopenmp-simd")
        flags += [_ALIGN_JUMPS] if accepts(_ALIGN_JUMPS) else []
    commands = {
        "cc": [*compiler(), *_common_flags(target, folder), *flags, "-Wall", "-Wno-psabi"],
        "link": [*compiler(), *flags, "-shared"],
    }
    if target is Target.CUDA:
        nvcc = cuda.find_nvcc()
        if nvcc is None:
            raise RuntimeError("the cuda target needs nvcc, and VOXELOPS_CPU_ONLY unset")
        cuda.check_driver(cuda.toolkit_version(nvcc))
        entries = cuda.within_reach(cuda.architectures(), cuda.known_architectures(nvcc))
        commands["cc"].append(f'-DVX_ARCHITECTURES="{" ".join(entries)}"')
        commands["cc"] += ["-isystem", cuda.include_folder(nvcc)]
        commands["cu"] = [*nvcc_command(nvcc, entries, folder), "-Xptxas=--warn-on-spills"]
        commands["link"] = [nvcc, *cuda.gencode_flags(entries), *_nvcc_host_flags()]
        shared = _shared_runtime(nvcc)
        commands["link"] += ["-shared", "-cudart=none" if shared else "-cudart=static", *shared]
    commands["python"] = [*commands["cc"], "-isystem", sysconfig.get_path("include")]
    return commands
