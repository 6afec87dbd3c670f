"""Notes which configuration files a trial opens, so that `tune` can change a value where it comes from."""

from __future__ import annotations

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_MOST_NOTED = 2000  # libraries open some first, and a data set may be made of them

opened: dict[str, None] = {}  # in order


def note(path: str) -> None:
    if path.endswith(CONFIG_SUFFIXES) and len(opened) < _MOST_NOTED:
        opened[path] = None
