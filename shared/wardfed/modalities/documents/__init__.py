"""Whole documents, such as mail and reports."""
