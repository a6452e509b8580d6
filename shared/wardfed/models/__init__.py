"""Networks, their inputs and the saved-model format."""
