"""Artifacts: where they lie, what identifies them, and how they are written."""
