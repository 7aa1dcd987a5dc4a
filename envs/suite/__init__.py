"""The environments that ship with Sojourn."""
