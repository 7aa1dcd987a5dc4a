"""Intervals: how the data are resampled, and what an unseen outcome could be worth."""
