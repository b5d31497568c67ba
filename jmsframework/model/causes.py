"""Puts an exception into words for logs and dead letters, leaving out the values of a payload, which may be secret."""

from contextlib import suppress

from pydantic import ValidationError

_MOST_PROBLEMS_SHOWN = 5


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    with suppress(Exception):  # user code may have broken `__str__`
        text = f"{error.title}: {summarize(error)}" if isinstance(error, ValidationError) else str(error)
        return f"{type(error).__name__}: {text}".removesuffix(": ")
    return type(error).__name__


def summarize(error: ValidationError) -> str:
    """What is wrong, and where."""
    problems = [
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in error.errors(include_input=False, include_url=False)[:_MOST_PROBLEMS_SHOWN]
    ]
    if error.error_count() > len(problems):
        problems.append(f"and {error.error_count() - len(problems)} more")
    return "; ".join(problems)
