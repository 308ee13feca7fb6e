"""Walks a stack, given registers and a way to read memory."""
