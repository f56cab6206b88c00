"""Sizing a network, sweeps, and the papers' studies."""
