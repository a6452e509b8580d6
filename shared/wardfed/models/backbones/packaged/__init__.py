"""A researcher's own network, from a Python package that each hospital installs for itself."""
