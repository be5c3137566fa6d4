"""From the caller's tables to checked arrays and bins."""
