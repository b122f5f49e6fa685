"""The workspace, its manifests and its atomic writes."""
