"""The commands. Each imports heavy code inside its function, so that `--help` stays quick."""
