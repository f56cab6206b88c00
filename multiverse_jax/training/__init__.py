"""State, step, loop, checkpoints and hosts."""
