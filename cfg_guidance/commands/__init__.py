"""One module a verb, each with a `run(settings)`."""
