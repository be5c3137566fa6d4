"""The model file. docs/saving.md describes the format."""
