"""The command line: `python -m fastreg compile`."""

import argparse
import sys

from fastreg._precompile import CompileError, compile_kernels


def main(arguments: list[str] | None = None) -> None:
    """Run a command, or exit with the reason why it failed."""
    parser = argparse.ArgumentParser(prog="python -m fastreg")
    commands = parser.add_subparsers(dest="command", required=True)
    purpose = "compile every kernel into Numba's cache, so that no fit has to wait"
    commands.add_parser(
        "compile",
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="NUMBA_CACHE_DIR chooses the folder, and NUMBA_CPU_NAME the CPU.",
    )
    parser.parse_args(arguments)
    try:
        for line in compile_kernels():
            sys.stdout.write(line + "\n")
            sys.stdout.flush()
    except CompileError as error:
        parser.exit(1, f"{parser.prog} compile: {error}\n")


if __name__ == "__main__":
    main()
