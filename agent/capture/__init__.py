"""Sources of samples, on a timer or on hardware events, which feed sinks."""
