"""Unwinds and names a running Linux system from its memory alone."""
