"""Users' tables of option runs, read right or refused with the cause.

`files` and `workbooks` find the table, and `columns` what each column is. `cells`, `labels`,
`flags`, `decimals` and `ties` read the values, and `runs` makes runs of them. A column left over is
a `suspect` if `vocabulary` knows its name. `marks` decodes it, and the `unread` modules judge it.
"""

from .read import read_log

__all__ = ["read_log"]
