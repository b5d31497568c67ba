"""All that the commands print. Names and bodies pass through here as text, never as markup or escapes."""

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from jmsframework.admin.display import as_json, as_line, as_text

if TYPE_CHECKING:
    from rich.table import Table

_QUICK_READER_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0002, 0.05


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


def watch_reader() -> Callable[[], None]:
    """Gives a function that waits until a pipe's reader has read all so far, since its buffer is no safe place.

    That function raises BrokenPipeError if the reader leaves first, as `head` does.
    """
    if sys.platform != "linux" or sys.stdout is not sys.__stdout__ or not stat.S_ISFIFO(os.fstat(1).st_mode):
        return lambda: None
    import fcntl
    import select
    import termios

    reader_gone = select.poll()
    reader_gone.register(1, select.POLLERR)

    def has_unread() -> bool:
        return any(fcntl.ioctl(1, termios.FIONREAD, bytes(4)))

    def wait_until_read() -> None:
        started = time.monotonic()
        while has_unread():
            if reader_gone.poll(0) and has_unread():  # asked again, since it may have read all and then left
                raise BrokenPipeError(errno.EPIPE, "The reader has closed the pipe")
            if (waited := time.monotonic() - started) < _QUICK_READER_SECONDS:
                os.sched_yield()  # the shortest sleep takes several times as long as a quick reader
            else:
                time.sleep(min(waited, _LONGEST_PAUSE_SECONDS))

    return wait_until_read
