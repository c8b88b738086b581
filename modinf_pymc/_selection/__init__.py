"""Model selection: criteria, validation, evidence and averaging."""
