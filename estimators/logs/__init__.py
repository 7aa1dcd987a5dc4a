"""Users' tables of option runs, read right or refused with the cause.

`files` and `workbooks` find the table, and `columns` what each column is. `cells`, `labels` and
`ties` read the values, and `runs` makes runs of them. `unread` judges the columns left over, by
the names and words in `vocabulary`.
"""

from .read import read_log

__all__ = ["read_log"]
