"""The aggregator. It relays signed messages and adds ciphertexts, and knows nothing of models."""
