"""The command line. Its modules import even numpy only once they need it, so that --help is instant."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from exprgrad.cli import terminal
from exprgrad.cli.commands import table
from exprgrad.cli.parser import Parser
from exprgrad.core.errors import ExprgradError

# Each of these has COMMANDS, its commands' names with a summary, and for each describe_<name> and run_<name>.
_MODULES = ("play", "analysis", "presentation", "classroom", "audit")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    modules = [import_module(f"exprgrad.cli.commands.{name}") for name in _MODULES]
    commands = {name: module for module in modules for name in module.COMMANDS}
    name = words.pop(0) if words and words[0] in commands else "trace"
    module = commands.get(name, table)
    parser = Parser(f"exprgrad {name}" if name in commands else "exprgrad")
    getattr(module, f"describe_{name}")(parser)
    if name not in commands:
        lines = (f"  {command:<12}{home.COMMANDS[command]}" for command, home in commands.items())
        parser.epilog = "\n".join([parser.epilog or "", "", "more commands, each with its own --help:", *lines])
    try:
        status = getattr(module, f"run_{name}")(parser.read(words))
        sys.stdout.flush()
        return status or 0
    except ExprgradError as error:
        terminal.complain(f"exprgrad: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `exprgrad ... | head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, MemoryError) as error:
        print(f"exprgrad: {error or 'Out of memory.'}", file=sys.stderr)
        return 1
