"""All that the commands print. Names and bodies pass through here as text, never as markup or escapes."""

import os
import stat
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from jmsframework.admin.display import as_json, as_line, as_text

if TYPE_CHECKING:
    from rich.table import Table

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.00005, 0.05


def show(text: object = "") -> None:
    sys.stdout.write(f"{as_text(text)}\n")
    sys.stdout.flush()


def show_json(value: object, *, indent: int | None = None) -> None:
    show(as_json(value, indent=indent))


def tell(text: object) -> None:
    """One line for the person, which a pipe does not get."""
    print(as_line(text), file=sys.stderr, flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Collection[str] = ()) -> None:
    """Columns on a terminal, and otherwise tabs between the cells."""
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(make_table(headings, rows, numbers))
    else:
        for row in (headings, *rows):
            show("\t".join(map(as_line, row)))


def make_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Collection[str]) -> "Table":
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(each, justify="right" if each in numbers else "left", overflow="fold") for each in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(as_line(cell)) for cell in row))
    return table


def wait_until_read() -> None:
    """Raises BrokenPipeError if a pipe's reader leaves first, as `head` does: its buffer is no safe place."""
    if sys.platform == "linux" and sys.stdout is sys.__stdout__ and stat.S_ISFIFO(os.fstat(1).st_mode):
        import errno
        import fcntl
        import select
        import termios

        reader_gone = select.poll()
        reader_gone.register(1, select.POLLERR)
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            is_gone = reader_gone.poll(0)  # asked first, since it may read all and then leave
            if not any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))):
                return
            if is_gone:
                raise BrokenPipeError(errno.EPIPE, "The reader has closed the pipe")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
