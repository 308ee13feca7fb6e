"""A guest that runs Linux."""
