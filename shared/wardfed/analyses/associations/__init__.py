"""Regression coefficients with intervals, by Newton steps that are private sums."""
