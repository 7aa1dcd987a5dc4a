"""Findings as pages, figures and text."""
