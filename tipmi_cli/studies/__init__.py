"""Grids of stages, their selection and their executors."""
