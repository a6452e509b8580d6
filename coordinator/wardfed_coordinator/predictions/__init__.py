"""Records in and predictions out, for the commands and the Python API."""
