"""Train classifiers that ignore shortcuts."""

__version__ = "0.1.0"
