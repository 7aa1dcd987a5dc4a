"""Keeping things in files: `sojourn.save` and `sojourn.load`."""
