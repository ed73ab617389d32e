"""The command line. Its modules import torch only once the arguments are known to be good."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from exprgrad.cli.parsing import Parser
from exprgrad.core.errors import ExprgradError

# Each further command, with the module that has its `describe_<name>(parser)` and `run_<name>(arguments)`.
COMMANDS: dict[str, tuple[str, str]] = {}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in COMMANDS else "trace"
    module = import_module(f"exprgrad.cli.{COMMANDS[name][0] if name in COMMANDS else 'tracing'}")
    parser = Parser(f"exprgrad {name}" if name in COMMANDS else "exprgrad")
    getattr(module, f"describe_{name}")(parser)
    if name not in COMMANDS and COMMANDS:
        lines = (f"  {command:<12}{summary}" for command, (_, summary) in COMMANDS.items())
        parser.epilog = "\n".join([parser.epilog or "", "", "more commands, each with its own --help:", *lines])
    try:
        status = getattr(module, f"run_{name}")(parser.read(words))
        sys.stdout.flush()
        return status or 0
    except ExprgradError as error:
        from exprgrad.cli.printing import complain

        complain(f"exprgrad: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `exprgrad ... | head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, MemoryError) as error:
        print(f"exprgrad: {error or 'Out of memory.'}", file=sys.stderr)
        return 1
