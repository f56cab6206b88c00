"""A function for each command, with plain arguments and a result to look at."""
