"""A function for each command. Its signature and docstring also make the command's flags and help.

In a docstring, `output (FILE.csv): ...` gives the flag's placeholder. What holds only in Python
goes under Returns, Raises or Note, which `--help` leaves out.
"""
