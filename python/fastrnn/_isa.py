"""The instruction set that FASTRNN_ISA asks for."""

from __future__ import annotations

import os
import sys

from . import _native


def default_settings() -> _native.Settings:
    name = os.environ.get("FASTRNN_ISA")
    supported = {isa.name: isa for isa in _native.supported_isas()}
    if name and name not in supported:
        message = f"FASTRNN_ISA is {name!r}; this processor runs {', '.join(supported)}"
        raise SystemExit(f"fastrnn: {message}") if _runs_as_command() else ValueError(message)
    return _native.Settings(isa=supported[name] if name else None)


def _runs_as_command() -> bool:
    """The package is imported before the command line's `main` could catch an error."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python has yet to put the module's path there.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "fastrnn"
    return os.path.basename(program) == "fastrnn"
