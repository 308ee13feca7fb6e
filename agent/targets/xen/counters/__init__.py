"""Time, switches and hardware events for each vCPU, kept apart as Xen schedules it."""
