"""Recursive conv nets and multiverse networks in JAX and Flax."""
