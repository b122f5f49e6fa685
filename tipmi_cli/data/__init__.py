"""The dataset artifact: examples, splits and shortcuts."""
