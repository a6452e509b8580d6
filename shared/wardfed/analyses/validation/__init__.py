"""External validation: a finished model, judged as it is on other hospitals' patients."""
