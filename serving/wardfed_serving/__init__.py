"""The prediction service: one patient's raw record in over HTTP, and a prediction with its explanation out."""
