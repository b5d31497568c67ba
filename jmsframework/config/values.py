"""Spring's spellings of enum members."""

from collections.abc import Iterable
from enum import Enum

from jmsframework.config.properties import uniform


def match_choice(text: str, choices: Iterable[object]) -> object:
    """The enum member or literal that `text` spells, whatever its case and dashes; else `text`."""
    for choice in sorted(choices, key=lambda choice: choice != text):
        spellings = (choice.name, choice.value) if isinstance(choice, Enum) else (choice,)
        if any(text == str(spelling) for spelling in spellings) or (
            text[0].isalpha() and any(uniform(text) == uniform(str(spelling)) for spelling in spellings)
        ):
            return choice
    return text
