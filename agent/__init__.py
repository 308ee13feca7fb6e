"""The profiler: targets, sampling, recordings, reports and the command line."""

__version__ = "0.2.0"
