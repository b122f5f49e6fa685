"""The command line: each file parses, imports lazily and calls one function."""
