"""The docs' examples run, show what they claim, and cover every public name."""

import builtins
import doctest
import importlib
import inspect
import re
import shlex
from pathlib import Path

import pytest

import exprgrad as eg
from exprgrad import cli
from exprgrad.core.rules import RULES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = "\n".join(page.read_text(encoding="utf-8") for page in PAGES if page.name.startswith("reference"))


def run_console(block, capsys):
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        line = command.replace("\\\n", " ").rpartition("&& ")[2]
        if line.startswith("exprgrad"):
            capsys.readouterr()
            status = cli.main(shlex.split(line, comments=True)[1:])
            out, error = capsys.readouterr()
            assert status == 0 or (shown and error) or (status == 1 and shown), f"{line}\n{error}"
            if shown:
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(shown, out or error, flags), f"{line}\n{out}{error}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    text, scope, rules = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, dict(RULES)
    try:
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(compile(block, page.name, "exec"), scope)
            elif language == "pycon":
                example = doctest.DocTestParser().get_doctest(block, scope, page.name, page.name, 0)
                runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
                assert not runner.run(example, out=report.append, clear_globs=False).failed, "".join(report)
                scope.update(example.globs)
            elif language == "console":
                run_console(block, capsys)
    finally:
        RULES.clear()
        RULES.update(rules)
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", prose)
    assert [link for link in links if not leads_somewhere(page.parent / (link[0] or page.name), link[1])] == []


def leads_somewhere(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_has_every_public_name():
    names = [*eg.__all__, *eg._ALSO_PUBLIC, *(name for name in dir(eg.Trace) if not name.startswith("_"))]
    for function in (eg.trace, eg.define, eg.watch, *(getattr(eg.Trace, name, None) for name in names)):
        names += inspect.signature(function).parameters if inspect.isfunction(function) else []
    assert [name for name in names if name != "self" and not re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", REFERENCE)] == []


def test_the_reference_has_every_flag(capsys):
    modules = [importlib.import_module(f"exprgrad.cli.commands.{module}") for module in cli._MODULES]
    commands = [name for module in modules for name in module.COMMANDS]
    for words in [[], *([command] for command in commands)]:
        with pytest.raises(SystemExit):
            cli.main([*words, "--help"])
    flags = set(re.findall(r"--[a-z][a-z-]*", capsys.readouterr().out))
    assert len(flags) > 20 and [word for word in [*flags, *commands] if word not in REFERENCE] == []


def test_every_public_name_exists():
    scope = {}
    exec("from exprgrad import *", scope)
    assert set(eg.__all__) <= set(scope) and not set(scope) & set(vars(builtins))
