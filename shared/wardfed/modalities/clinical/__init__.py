"""Measurements, categories, codes and notes."""
