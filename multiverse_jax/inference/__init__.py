"""The trained model, and what is done with it: predicting, scoring, recognising and searching."""
