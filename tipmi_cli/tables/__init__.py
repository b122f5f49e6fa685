"""Tables as users save them, and what their cells mean."""
