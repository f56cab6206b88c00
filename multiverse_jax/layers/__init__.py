"""Layers that hold k orthogonal copies of their weights, and how they are computed."""
