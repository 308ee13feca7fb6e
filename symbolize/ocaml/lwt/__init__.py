"""Lwt's promises: who waits for a running callback, and what every task waits for."""
