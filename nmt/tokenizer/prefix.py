"""Text that leads a source: a T5 task, or a tag for a domain or for back-translation."""


def spaced(prefix: str | None) -> str:
    """With the space that parts it from the source, unless it ends in one."""
    return f"{prefix} " if prefix and not prefix[-1].isspace() else prefix or ""
