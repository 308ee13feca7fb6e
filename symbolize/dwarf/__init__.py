"""Decodes DWARF: the entries of the frame sections, source lines and inlined calls.

pyelftools needs many seconds and hundreds of megabytes for a large image, because it builds every
row and entry. These decoders open only the units that hold an address, and keep only what they
need.
"""
