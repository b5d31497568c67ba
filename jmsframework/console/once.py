"""Makes a form that is sent twice, as by a double click, take effect once."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.responses import Response

from jmsframework.console.visit import Visit

_REMEMBERED = 200


@dataclass(slots=True)
class _Submission:
    lock: threading.Lock = field(default_factory=threading.Lock)
    response: Response | None = None


class Once:
    """Each page gives its forms a fresh `once` field, so only a repeat from that very page is the same."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._submissions = OrderedDict[bytes, _Submission]()

    def answer(self, visit: Visit, view: Callable[[], Response]) -> Response:
        if "once" not in visit.form:
            return view()
        key = hashlib.sha256(ascii((str(visit.request.url), visit.form.multi_items())).encode()).digest()
        with self._lock:
            submission = self._submissions.setdefault(key, _Submission())
            if len(self._submissions) > _REMEMBERED:
                self._submissions.popitem(last=False)
        with submission.lock:
            response = submission.response or view()
            if response.status_code == 303:  # any other answer is a question or a refusal, and has changed nothing
                submission.response = response
            return response
