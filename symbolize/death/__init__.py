"""Tells from a guest's last stack and its memory why it ended, and gives away none of its data."""
