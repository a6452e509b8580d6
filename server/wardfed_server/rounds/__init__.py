"""One run, from its approvals to its sealed results."""
