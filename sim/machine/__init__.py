"""A guest's virtual hardware: its image, its memory and processors that run real code."""
