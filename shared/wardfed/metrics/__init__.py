"""Metrics from histograms of scores, whether exact or noised."""
