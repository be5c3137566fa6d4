"""What a back end is, how one is chosen, and how formulas reach it."""
