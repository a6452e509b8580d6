"""Drafts a study from a table. It runs where the table is, and only the file that it writes is meant to be shared."""
