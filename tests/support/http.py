"""Plain HTTP requests to servers on loopback."""

import httpx

from tests.support.waiting import TIMEOUT


def get(url, **options):
    # There is no TLS to verify. httpx would still load every root certificate, for each request of a polling loop.
    return httpx.get(url, verify=False, trust_env=False, timeout=TIMEOUT, **options)
