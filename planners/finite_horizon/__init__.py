"""Backward induction, for options over a horizon and for staged problems."""
