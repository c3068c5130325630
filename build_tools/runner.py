"""Writes a ninja file and its `compile_commands.json`, and runs it with its progress in sight."""

import io
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import ninja

from build_tools import write_if_changed

Commands = Mapping[str, Sequence[str]]
"""The command for each suffix of a source, for `python`'s unit and for `link`, without files."""


def object_name(source: Path) -> str:
    """Only the binding's unit knows Python, so its versions share all other objects."""
    tag = f".{sys.implementation.cache_tag}" if _rule(source) == "python" else ""
    return f"{source.parent.parent.name}-{source.stem}{tag}.o"


def _rule(source: Path) -> str:
    return "python" if source.parent.parent.name == "python" else source.suffix[1:]


def run_ninja(
    folder: Path,
    commands: Commands,
    sources: Sequence[Path],
    product: str,
    *,
    linked: Sequence[Path] = (),
    only: Sequence[str] = (),
) -> None:
    """Compile the sources, in their order, and link them with `linked`; or make `only` some."""
    write_if_changed(folder / "build.ninja", _plan(folder, commands, sources, product, linked))
    program = [os.path.join(ninja.BIN_DIR, "ninja"), "-C", str(folder)]
    compilers = [rule for rule in commands if rule != "link"]
    database = subprocess.check_output([*program, "-t", "compdb", *compilers])
    write_if_changed(folder / "compile_commands.json", database)
    _run_in_sight([*program, "-j", os.environ.get("MAX_JOBS", str(os.cpu_count())), *only])


def _plan(
    folder: Path, commands: Commands, sources: Sequence[Path], product: str, linked: Sequence[Path]
) -> bytes:
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    text = io.StringIO()
    writer = ninja.Writer(text, width=sys.maxsize)  # type: ignore[arg-type]
    for rule, words in commands.items():
        command, step = ninja.escape(quote(words)), f"{folder.name} $out"
        if rule == "link":
            writer.rule(rule, f"{command} $in -o $out", step)
        else:
            command += " -MD -MF $out.d -c $in -o $out"
            writer.rule(rule, command, step, depfile="$out.d", deps="gcc")
    for source in sources:
        writer.build([object_name(source)], _rule(source), [_relative(source, folder)])
    others = [_relative(path, folder) for path in linked]
    writer.build([product], "link", [*map(object_name, sources), *others])
    return text.getvalue().encode()


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _run_in_sight(command: list[str]) -> None:
    """pip and pytest keep a build's output to themselves, so its steps also go to the terminal."""
    environment = {"NINJA_STATUS": "[%f/%t] ", **os.environ}
    if sys.stdout.isatty():
        subprocess.run(command, env=environment, check=True)
        return
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as running:
        assert running.stdout is not None
        stepped = False
        for line in running.stdout:
            if line.startswith("["):
                stepped = True
                _show(line.strip())
            print(line, end="", flush=True)
    if stepped:
        _show("")
    if running.returncode:
        raise subprocess.CalledProcessError(running.returncode, command)


def _show(status: str) -> None:
    """On the terminal's last line, where any other output overwrites it."""
    with suppress(OSError), open(os.open("/dev/tty", os.O_WRONLY), "w") as terminal:
        terminal.write(f"\r\x1b[K{status}\r")
