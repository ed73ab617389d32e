"""Further commands."""

COMMANDS: dict[str, str] = {}
