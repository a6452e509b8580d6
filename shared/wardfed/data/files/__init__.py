"""Finds files, and reads tables from them however they were saved."""
