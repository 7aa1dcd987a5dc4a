"""Gymnasium wrappers that turn options into actions."""
