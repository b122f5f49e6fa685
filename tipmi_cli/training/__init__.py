"""The one training loop, its settings, its hardware and its checkpoints."""
