"""The exact r^o and p^o of each kind of option."""
