"""The two drivers that run a rule against an environment. Internal."""
