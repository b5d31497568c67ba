"""What the soak's processes did, kept where `kill -9` cannot take it along."""

import os
import weakref
from collections import Counter, defaultdict
from pathlib import Path


class Journal:
    """One file that all processes append to. Each line is an event, a message's key, and perhaps a stamp."""

    def __init__(self, directory):
        self._path = Path(directory) / "journal"
        # Kept open, since one of the soak's faults is a lack of descriptors.
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        weakref.finalize(self, os.close, self._descriptor)

    def write(self, event, *keys):
        # One unbuffered append, which the kernel keeps whole and apart from other processes' appends.
        os.write(self._descriptor, "".join(f"{event} {key}\n" for key in keys).encode())

    def lines_from(self, offset):
        """The whole lines past a byte offset, and the offset of their end."""
        with self._path.open("rb") as file:
            file.seek(offset)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        return whole.decode().splitlines(), offset + len(whole)


class Ledger:
    """The journal, added up."""

    def __init__(self, directory):
        self.confirmed = set()
        #: Their sender was told that they did not arrive.
        self.refused = set()
        self.handled = Counter()
        #: The messages that have set a trouble off.
        self.begun = set()
        self.outage_failures = 0
        #: For each relayed key, the runs of the relay's handler whose output was seen.
        self.stamps = defaultdict(set)
        self._journal = Journal(directory)
        self._offset = 0

    def catch_up(self):
        lines, self._offset = self._journal.lines_from(self._offset)
        for event, key, *stamp in map(str.split, lines):
            if event == "handled":
                self.handled[key] += 1
                if stamp:
                    self.stamps[key].update(stamp)
            elif event == "failed":
                self.outage_failures += 1
            else:
                {"confirmed": self.confirmed, "refused": self.refused, "begun": self.begun}[event].add(key)
        return self

    @property
    def outstanding(self):
        return self.confirmed - self.handled.keys()

    @property
    def repeated(self):
        return self.handled.total() - len(self.handled)

    @property
    def doubled(self):
        return {key for key, stamps in self.stamps.items() if len(stamps) > 1}
