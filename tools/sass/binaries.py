"""Reads the kernels in cubins, objects and shared libraries, through cuobjdump."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .listing import Instruction, parse

_ELF_MACHINE_CUDA = (190).to_bytes(2, "little")
# cuobjdump starts again for each function that it is asked for, so more are cut from the whole.
_MOST_SELECTED = 4


class InputError(Exception):
    """A file or a program is missing, or is not what it should be."""


@dataclass(frozen=True)
class Function:
    cubin: Path
    symbol: str
    signature: str  # The symbol, demangled.
    architecture: int
    registers: int
    stack_bytes: int
    threads: int | None  # From its launch bounds.


def functions_in(file: Path, scratch: Path) -> list[Function]:
    """The cubins inside `file` are unpacked into `scratch`, an empty folder."""
    with file.open("rb") as stream:
        is_cubin = stream.read(20)[18:] == _ELF_MACHINE_CUDA
    if not is_cubin:
        _run("cuobjdump", "-xelf", "all", str(file.resolve()), folder=scratch)
    cubins = [file] if is_cubin else sorted(scratch.glob("*.cubin"))
    return [function for cubin in cubins for function in _functions_in_cubin(cubin)]


def disassemble(functions: Sequence[Function]) -> Iterator[tuple[Function, list[Instruction]]]:
    """The functions must be of one cubin."""
    by_symbol = {function.symbol: function for function in functions}
    selection = ["-fun", ",".join(by_symbol)] if len(functions) <= _MOST_SELECTED else []
    listing = _run("cuobjdump", "-sass", *selection, str(functions[0].cubin))
    for section in listing.split("Function : ")[1:]:
        symbol, _, code = section.partition("\n")
        if symbol in by_symbol:
            yield by_symbol[symbol], parse(code)


def _functions_in_cubin(cubin: Path) -> Iterator[Function]:
    usage = _run("cuobjdump", "-res-usage", str(cubin))
    resources = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", usage)
    if not resources:
        return
    elf = _run("cuobjdump", "-elf", str(cubin))
    architecture = re.search(r"\bsm=(\d+)", elf)
    if not architecture:
        raise InputError(f"{cubin} names no architecture")
    threads = {}
    for section in elf.split("\n.nv.info.")[1:]:
        if bound := re.search(r"EIATTR_MAX_THREADS\s+Format:\s+\w+\s+Value:\s+(\w+)", section):
            threads[section.split(None, 1)[0]] = int(bound[1], 16)
    signatures = _run("c++filt", *(symbol for symbol, _, _ in resources)).splitlines()
    for (symbol, registers, stack), signature in zip(resources, signatures, strict=True):
        yield Function(
            cubin,
            symbol,
            signature,
            int(architecture[1]),
            int(registers),
            int(stack),
            threads.get(symbol),
        )


def _run(program: str, *arguments: str, folder: Path | None = None) -> str:
    # The Makefile links pip's toolkit into the environment. cuobjdump looks for nvdisasm on PATH.
    path = os.pathsep.join([str(Path(sys.prefix, "cuda", "bin")), *os.get_exec_path()])
    executable = shutil.which(program, path=path)
    if not executable:
        raise InputError(f"{program} is not on PATH")
    result = subprocess.run(
        [executable, *arguments],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise InputError(result.stderr.strip() or f"{program} failed")
    return result.stdout
