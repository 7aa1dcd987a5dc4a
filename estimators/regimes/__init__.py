"""The values of treatment regimes from trials and records, and which regime to recommend."""
