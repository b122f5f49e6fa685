"""Teachers, students, bottleneck models and baselines."""
