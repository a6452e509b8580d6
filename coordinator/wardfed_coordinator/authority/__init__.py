"""The consortium's certificate authority and member list."""
