"""What can be sampled."""
