"""Turns an ELF into an unwind table and names, and registers plus memory into a stack."""
