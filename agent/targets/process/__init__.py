"""A Linux process as a target: launching it, stopping its threads, and following its code."""
