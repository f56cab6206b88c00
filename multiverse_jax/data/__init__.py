"""Reading image sets, splitting them, and keeping them decoded in a cache."""
