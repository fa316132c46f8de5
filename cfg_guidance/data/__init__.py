"""From images as users hold them to one memory-mapped array."""
