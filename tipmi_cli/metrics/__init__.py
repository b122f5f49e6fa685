"""Scores, thresholds, intervals and kernel statistics."""
