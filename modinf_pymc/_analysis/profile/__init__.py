"""The profile likelihood."""
