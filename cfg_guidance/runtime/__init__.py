"""The device, the disk and the terminal."""
