"""The command line: one file for each command. Only this package parses flags or exits."""
