"""The type of what is read from, or written to, JSON."""

from typing import Any

#: Its values are checked where they are used. A recursive union would need a cast at every one.
JsonObject = dict[str, Any]
