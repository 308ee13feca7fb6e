"""The simulated host's hardware counters, and the three interfaces that Xen has around them."""
