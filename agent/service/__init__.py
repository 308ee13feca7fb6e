"""The daemon: profiles the named guests of a host all the time."""
