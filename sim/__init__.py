"""A simulated Xen host behind the transport interface."""
