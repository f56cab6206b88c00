"""Many runs in one folder: asking for them, running them, and pooling their seeds."""
