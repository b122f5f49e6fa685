"""Networks for images, text and numbers."""
