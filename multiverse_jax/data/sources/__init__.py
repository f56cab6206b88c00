"""One file for each kind of data on disk. Each gives a `Source` (see `source.py`)."""
