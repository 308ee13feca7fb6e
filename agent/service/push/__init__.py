"""Sends finished windows to Grafana Pyroscope."""
