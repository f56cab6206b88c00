"""One file for each kind of data on disk. Each gives an `Origin` (see `source.py`)."""
