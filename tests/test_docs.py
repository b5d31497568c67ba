"""Runs the examples of the README and the manual, each page in an empty folder.

A block whose first line is a comment with a file name, such as `# application.yaml`, is saved as that file.
The other Python blocks run in order as one script. A `text` block right after one is what it must print.
Saved `test_*.py` files then run under pytest.

In the tutorial and the recipes, each `$ ` line of a `console` block runs at its place on the page, and must print the
lines below it. If the last of those is `^C`, the command is stopped once it has printed the others.
"""

import importlib
import inspect
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cached_property

import pytest

from tests.support.activemq import ActiveMQ
from tests.support.processes import PROJECT_ROOT, python

DOCS = PROJECT_ROOT / "docs"
PAGES = [PROJECT_ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
PROGRAMS = {"python": [], "jms": ["-m", "jmsframework"], "pytest": ["-m", "pytest"]}
EXAMPLE = re.compile(
    r"^```(?P<language>python|yaml|console)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```)?", re.M | re.S
)
FILE_NAME = re.compile(r"# ([\w/.-]+\.(?:py|ya?ml))\n")


def run(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, encoding="utf-8", timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_commands(transcript, cwd):
    variables = {}
    for step in re.split(r"^\$ ", transcript, flags=re.M)[1:]:
        command, *shown = step.splitlines()
        program, *arguments = shlex.split(command)
        if program == "export":
            variables.update(argument.split("=") for argument in arguments)
            continue
        with python(*PROGRAMS[program], *arguments, cwd=cwd, env=variables) as process:
            if shown[-1:] == ["^C"]:
                shown.pop()
                while any(line not in process.output for line in shown):
                    process.read_line()
                process.signal(signal.SIGINT)
            assert process.wait(timeout=100) == 0, process.output
        assert [line for line in shown if line not in process.output] == [], process.output


def follow(text, folder, *, with_commands):
    """Does what a page says, and returns its script's blocks and what they must print."""
    script, outputs = [], []
    for example in EXAMPLE.finditer(text):
        if named := FILE_NAME.match(example["code"]):
            file = folder / named[1]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(example["code"])
        elif example["language"] == "python":
            script.append(example["code"])
            outputs.append(example["output"] or "")
        elif example["language"] == "console" and with_commands:
            run_commands(example["code"], folder)
    return script, outputs


def test_the_tutorial_works_step_by_step_and_ends_on_activemq(tmp_path):
    text, address = TUTORIAL.read_text(), "tcp://127.0.0.1:61616"
    assert address in text

    with ActiveMQ() as broker:
        follow(text.replace(address, broker.url), tmp_path, with_commands=True)

    with closing(sqlite3.connect(tmp_path / "login.db")) as db:
        assert db.execute("SELECT * FROM points").fetchall() == [("ann", 10), ("bob", 10)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text() and page != TUTORIAL], ids=lambda page: page.name
)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path):
    script, outputs = follow(page.read_text(), tmp_path, with_commands=page.parent.name == "recipes")
    (tmp_path / "examples.py").write_text("\n".join(script))

    printed = run("examples.py", cwd=tmp_path)

    assert [output for output in outputs if output not in printed] == [], printed
    if list(tmp_path.glob("test_*.py")):
        django = ["--ds=website.settings"] if (tmp_path / "website/settings.py").exists() else []
        run("-m", "pytest", "-q", "-p", "no:cacheprovider", *django, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)

    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("package", re.findall(r"automodule:: (\S+)", (DOCS / "reference.md").read_text()))
def test_every_public_class_function_and_method_has_a_docstring(package):
    module = importlib.import_module(package)
    public = {name: getattr(module, name) for name in module.__all__}
    ours = {name: value for name, value in public.items() if callable(value) and is_ours(value)}
    # A dataclass with no docstring gets its signature as one.
    missing = [name for name, value in ours.items() if not value.__doc__ or value.__doc__.startswith(f"{name}(")]
    missing += [
        f"{name}.{attribute}"
        for name, value in ours.items()
        for attribute, member in inspect.getmembers(value, lambda member: inspect.isroutine(unwrapped(member)))
        if not attribute.startswith("_") and is_ours(unwrapped(member)) and not inspect.getdoc(member)
    ]

    assert ours
    assert missing == []


def unwrapped(member):
    if isinstance(member, cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("jmsframework")
