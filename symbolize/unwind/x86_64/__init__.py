"""Finds rules for x86-64 code that has no CFI, from its instructions."""
