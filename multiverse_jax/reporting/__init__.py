"""Figures and the HTML page, drawn from run folders alone."""
