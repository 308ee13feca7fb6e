"""Memory over time: the readings that recordings hold, and their trend."""
