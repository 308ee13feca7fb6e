"""The sampler, its clock, and the guardian that answers for it."""
