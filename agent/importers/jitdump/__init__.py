"""Names code that was generated at run time, from a jitdump file."""
