"""Reads the ELF container: bytes, headers, symbols and the separate debug file."""
