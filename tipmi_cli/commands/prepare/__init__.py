"""One file per source of `tipmi prepare`."""
