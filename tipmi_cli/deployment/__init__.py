"""Using what a workspace holds: predicting, exporting and inspecting."""
