"""What guidance does, measured. Each study gives its `inputs`, which key its result, and a way to `measure`."""
