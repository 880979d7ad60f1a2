"""Runs a Python program, and accelerates each transformers model that it builds or loads."""

import argparse
import importlib.metadata
import runpy
import sys
from pathlib import Path
from typing import Any, get_args

from gdnkit._accelerate import check_settings
from gdnkit._plan import Precision


def main() -> Any:
    parser = argparse.ArgumentParser(
        prog="python -m gdnkit",
        usage="%(prog)s [--precision P] [--kernel K] [-m] PROGRAM [ARGUMENT ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument("--precision", choices=get_args(Precision), default="precise")
    parser.add_argument("--kernel", help="by default the fastest")
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument(
        "command",
        metavar="PROGRAM",
        nargs=argparse.PARSER,
        help="a script, or the command of an installed package, such as: transformers serve",
    )
    options = parser.parse_args()
    command = options.command[1:] if options.command[0] == "--" else options.command
    program = command[0]
    commands = importlib.metadata.entry_points(group="console_scripts", name=program)
    is_script = not options.is_module and Path(program).is_file()
    if not (options.is_module or is_script or commands):
        parser.error(f"PROGRAM: found no file or Python command named {program!r}")
    try:
        check_settings(options.precision, options.kernel)
    except ValueError as error:
        parser.error(str(error))

    from gdnkit._transformers.new_layers import accelerate_new_layers  # --help needs no PyTorch

    sys.argv = command
    accelerate_new_layers(options.precision, options.kernel)
    if options.is_module:
        names = runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif is_script:
        if not getattr(sys.flags, "safe_path", False):  # with -P, the first entry is not ours
            sys.path[0] = str(Path(program).resolve().parent)
        names = runpy.run_path(str(Path(program).absolute()), run_name="__main__")
    else:
        return commands[program].load()()
    vars(sys.modules["__main__"]).update(names)  # for threads that still pickle its classes
    return None


if __name__ == "__main__":
    sys.exit(main())
