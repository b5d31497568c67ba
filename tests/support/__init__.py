"""Servers, processes and helpers shared by the tests, the soak and the benchmarks."""


class NotInstalledError(RuntimeError):
    """A program that is not a Python package is missing."""

    def __init__(self, program, packages):
        super().__init__(
            f"{program} is not installed. On Debian or Ubuntu: sudo apt-get install --no-install-recommends {packages}"
        )
