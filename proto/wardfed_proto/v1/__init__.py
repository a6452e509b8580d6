"""Version 1 of the API. `make stubs` writes the Python files from the .proto files."""
