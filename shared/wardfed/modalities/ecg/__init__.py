"""Heartbeats in ECG recordings."""
