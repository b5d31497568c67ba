import functools
import inspect

import pytest


@pytest.fixture(params=["def", "async def"])
def handler_kind(request):
    """A decorator that leaves a `def` handler as it is, or makes an `async def` of it."""

    def as_async(function):
        @functools.wraps(function)
        async def handler(**arguments):
            return function(**arguments)

        assert inspect.iscoroutinefunction(handler)
        return handler

    return as_async if request.param == "async def" else lambda function: function
