"""The coordinator: runs, simulation and the `wardfed` command."""
