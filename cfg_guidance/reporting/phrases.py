"""Lists, counts and sentences in plain English."""

from collections.abc import Sequence


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
