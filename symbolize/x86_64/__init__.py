"""The registers and instructions of x86-64."""
