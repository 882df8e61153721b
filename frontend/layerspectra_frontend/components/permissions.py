"""Text for a resource's owner, and for a principal who may not change the resource."""

from layerspectra.schemas.api import Principal


def format_owner(owner: str | None) -> str:
    return f"by\N{NO-BREAK SPACE}{owner}" if owner else ""


def get_denial_message(principal: Principal, owner: str | None) -> str:
    """Return why `principal` may not change a resource of `owner`, or an empty string if they may."""
    if principal.can_modify(owner):
        return ""
    return f"Only {owner} or an admin can change this." if owner else "Only an admin can change this."
