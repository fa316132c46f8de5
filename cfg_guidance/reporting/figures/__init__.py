"""The figures of a report. Each is one column of a paper wide, and has a caption and its data."""
