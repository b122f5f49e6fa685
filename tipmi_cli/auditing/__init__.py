"""`audit`: which shortcuts the data offers, and which of them each run leans on."""
