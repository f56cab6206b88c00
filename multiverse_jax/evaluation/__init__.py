"""Verification, spectra and complexity bounds: arrays in, numbers out, in float64."""
