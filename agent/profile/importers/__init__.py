"""Readers for the files of other tools."""
