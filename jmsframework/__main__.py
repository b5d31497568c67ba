"""`python -m jmsframework` is `jms`."""

from jmsframework.cli import app

if __name__ == "__main__":
    app(prog_name="jms")
