"""The command line: parse into a spec, run it, and turn errors into messages."""
