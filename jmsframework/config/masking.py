"""Keeps passwords out of what we print."""

import re

MASK = "******"

# A password may hold any punctuation, so it ends only where the next option or URL clearly begins.
_OPTION = re.compile(r"(?is)(password[\w.-]{0,64}(?:=|%3D)).*?(?=&[\w.-]+=|,\s*[\w+]+://|\)\?[\w.-]+=|\)?\Z)")
_USERINFO = re.compile(r"(?s)((?:\A|://)[^:/\[]*:)(?!//|\d+\)?\?[\w.-]+=)(?:(?!://).)*@")


def mask_url(url: str) -> str:
    """Hide the password in `user:password@`, and every option with "password" in its name."""
    return _USERINFO.sub(rf"\1{MASK}@", _OPTION.sub(rf"\1{MASK}", url))
