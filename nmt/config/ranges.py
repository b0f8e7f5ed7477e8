"""The check that numeric settings share."""

import math

from nmt.errors import ConfigError


def require_range(
    section: object, prefix: str, names: str, low: float, high: float = math.inf, most: float = math.inf
) -> None:
    """Refuses any of the named settings that is given and lies outside [low, high) or above `most`."""
    for name in names.split():
        value = getattr(section, name)
        if value is not None and not (low <= value < high and value <= most):
            limit = f" and below {high}" if high < math.inf else f" and at most {most}" if most < math.inf else ""
            raise ConfigError(f"{prefix}{name} must be at least {low}{limit}, got {value}.")
