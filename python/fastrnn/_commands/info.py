"""Prints the version, instruction set, threads and CUDA status."""

from __future__ import annotations

import argparse
import platform
import re
from pathlib import Path

from .. import __version__, _native, get_num_threads
from .._devices import settings
from .._devices.arrays import HOST
from .._devices.cuda import status as cuda_status


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return model[1] if model else platform.machine()


def describe_host() -> dict[str, str]:
    return {
        "fastrnn": __version__,
        "processor": _processor(),
        "instruction set": settings[HOST].isa.name,
        "threads": str(get_num_threads()),
        "threads that can run at once": str(_native.usable_threads()),
    }


def describe_setup() -> dict[str, str]:
    return describe_host() | {"CUDA": cuda_status()}


def print_setup(setup: dict[str, str]) -> None:
    for key, value in setup.items():
        for line in value.splitlines():
            print(f"{key}: {line}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> None:
    print_setup(describe_setup())
