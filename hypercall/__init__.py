"""Talks to Xen: its struct layouts, the transport, domains and their memory."""
