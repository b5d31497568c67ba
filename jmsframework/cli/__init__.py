"""The `jms` command."""

from jmsframework.cli.app import app

__all__ = ["app"]
