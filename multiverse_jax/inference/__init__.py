"""The trained model, its file, and the figures measured with it."""
