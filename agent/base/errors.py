"""Failures that a user can do something about."""


class AgentError(Exception):
    """The message says what failed, on which object, and what to try."""
