"""The fitted forest, as plain host arrays."""
