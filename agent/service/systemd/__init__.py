"""Running under systemd: the unit, notifications and the journal."""
