"""The lab's one exception."""


class LabError(Exception):
    """The lab, or a command in its dom0, failed or took too long."""
