"""The command line: `python -m fastrnn`, or `fastrnn`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ._commands import demo, info
from ._commands.check import command as check
from ._commands.options import UsageError
from .bench import command as bench


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fastrnn", description="Fused recurrent networks.")
    commands = parser.add_subparsers(dest="command", required=True)
    modules = {"info": info, "check": check, "demo": demo, "bench": bench}
    for name, module in modules.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    try:
        modules[arguments.command].run(arguments)
    except (UsageError, OSError, MemoryError) as error:
        sys.exit(f"fastrnn {arguments.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
