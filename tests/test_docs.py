"""Runs the examples of the README and the manual, each page in an empty folder.

A block whose first line is a comment with a file name, such as `# application.yaml`, is saved as that file.
The other Python blocks run in order as one script. A `text` block right after one is what it must print.
Saved `test_*.py` files then run under pytest.
"""

import re
import subprocess
import sys

import pytest

from tests.support.processes import PROJECT_ROOT

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^```(?P<language>python|yaml)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```)?", re.M | re.S
)
FILE_NAME = re.compile(r"# ([\w/.-]+\.(?:py|ya?ml))\n")


def run(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, encoding="utf-8", timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path):
    script, outputs = [], []
    for example in EXAMPLE.finditer(page.read_text()):
        if named := FILE_NAME.match(example["code"]):
            file = tmp_path / named[1]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(example["code"])
        elif example["language"] == "python":
            script.append(example["code"])
            outputs.append(example["output"] or "")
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
