"""Loss functions and their links, as formulas."""
