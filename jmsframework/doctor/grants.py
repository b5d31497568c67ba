"""Rights as each kind of broker has them written in its XML."""

from collections.abc import Sequence
from typing import Literal
from xml.sax.saxutils import quoteattr

from jmsframework.client import Dialect, to_artemis
from jmsframework.model.destination import Destination

Right = Literal["read", "write", "remove"]

_ARTEMIS_PERMISSIONS = {
    "read": ("consume", "browse", "createDurableQueue", "createNonDurableQueue", "deleteNonDurableQueue"),
    "write": ("send", "createDurableQueue"),
    "remove": ("deleteDurableQueue", "deleteAddress"),
}


def grant(dialect: Dialect, destinations: Sequence[Destination], rights: Sequence[Right]) -> str:
    """The line that gives these rights, and the right to create the destinations."""
    if dialect.has_management_address:
        kinds = dict.fromkeys(["createAddress", *(kind for right in rights for kind in _ARTEMIS_PERMISSIONS[right])])
        permissions = "".join(f'<permission type="{kind}" roles="GROUP"/>' for kind in kinds)
        addresses = dict.fromkeys(to_artemis(each).name.partition("::")[0].replace(">", "#") for each in destinations)
        return " ".join(
            f"<security-setting match={quoteattr(each)}>{permissions}</security-setting>" for each in addresses
        )
    attributes = " ".join(f'{right}="GROUP"' for right in (*rights, "admin") if right != "remove")
    return " ".join(f"<authorizationEntry {each.scheme}={quoteattr(each.name)} {attributes}/>" for each in destinations)
