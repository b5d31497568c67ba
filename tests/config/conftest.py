import traceback
from textwrap import dedent

import pytest

from jmsframework.config import Settings
from jmsframework.model.errors import ConfigurationError


@pytest.fixture
def load(tmp_path):
    """Write files, given by name or as one application.yaml, and load them with only `env` set."""

    def load(files=None, env=None, **options):
        named = {"application.yaml": files} if isinstance(files, str | bytes) else files or {}
        for name, content in named.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(dedent(content).lstrip("\n").encode() if isinstance(content, str) else content)
        return Settings.load(tmp_path, environ=env or {}, **options)

    return load


@pytest.fixture
def refusal(load):
    """The text of the error that loading raises. Nothing chained to it may show the password hunter2."""

    def refusal(*arguments, **options):
        with pytest.raises(ConfigurationError) as caught:
            load(*arguments, **options)
        assert caught.value.__context__ is None
        assert "hunter2" not in "".join(traceback.format_exception_only(caught.value))
        return str(caught.value)

    return refusal
