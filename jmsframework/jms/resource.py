"""What all JMS objects share: a `with` block closes them, and then they refuse work."""

from abc import ABC, abstractmethod
from typing import Self

from jmsframework.model.errors import ClosedError


class Resource(ABC):
    def __init__(self, parent: "Resource | None" = None) -> None:
        self._parent = parent
        self._closed = False

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        """Whether this, or what it was created from, is closed."""
        return self._closed or (self._parent is not None and self._parent.closed)

    @abstractmethod
    def close(self) -> None:
        """Safe from any thread, and more than once."""

    def _check_open(self) -> None:
        if self._parent is not None:
            self._parent._check_open()
        if self._closed:
            raise ClosedError(f"The {type(self).__name__} is closed. Create a new one.")
