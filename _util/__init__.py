"""Plumbing that knows nothing of options. Internal."""
