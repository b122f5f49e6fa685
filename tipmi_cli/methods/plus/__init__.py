"""`distill --plus`: our remedies for what the paper's student still learns of shortcuts. None needs their labels."""
