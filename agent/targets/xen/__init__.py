"""A Xen domain as a target: finding it and its image, pausing it, and recovering."""
