"""The names of shards and of their folders. They are apart from `shards` so that reading them needs no torch."""

import re

FORMAT = 2
STRETCH = re.compile(r"v(?:1|2-(?P<start>\d+)-(?P<stop>\d+))-by(?P<size>\d+)")
"""A folder for the items from one number up to another, in shards of one size. Format 1 had one, for them all."""
SHARD = re.compile(r"(?P<start>\d+)-(?P<stop>\d+)\.safetensors")


def stretch_name(items: range, size: int) -> str:
    return f"v{FORMAT}-{items.start}-{items.stop}-by{size}"


def shard_name(items: range) -> str:
    return f"{items.start}-{items.stop}.safetensors"


def items_in(name: str) -> range:
    """A file that is not a shard has none."""
    shard = SHARD.fullmatch(name)
    return range(int(shard["start"]), int(shard["stop"])) if shard else range(0)
