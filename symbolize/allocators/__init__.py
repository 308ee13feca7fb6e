"""Finds the state of a C allocator by its shape, so that a stripped image will do."""
