import json
import os
import sys
import textwrap
from dataclasses import dataclass
from functools import partial
from unittest import mock

import pytest
from typer.testing import CliRunner

from jmsframework.cli import app
from tests.support.processes import python


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def error(self):
        """The one line of a failure."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def jms(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. It must succeed, unless `fails` is set."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, stdin=None, fails=False):
        with mock.patch.dict(os.environ):
            result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def start(tmp_path):
    return lambda *arguments, **options: python("-m", "jmsframework", *arguments, cwd=tmp_path, **options)


@pytest.fixture
def write(tmp_path):
    def write(path, text):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def silence(broker_id):
    """How long no message must come for a queue to count as empty. Over STOMP, a stall would pass for that."""
    return 4.0 if broker_id.endswith("stomp") else 0.5


@pytest.fixture
def cli(jms, broker_url, silence, monkeypatch):
    """`jms`, on each broker."""
    monkeypatch.setattr("jmsframework.admin.holding._SILENCE_SECONDS", silence)
    return partial(jms, "--url", broker_url)
