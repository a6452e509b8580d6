"""The study file: its schema and the built-in templates."""
