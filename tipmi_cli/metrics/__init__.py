"""Intervals, kernel statistics and text overlap."""
