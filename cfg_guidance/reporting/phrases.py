"""Lists and sentences in plain English."""

from collections.abc import Sequence


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
