"""Runs work that must be undone if its process dies."""
