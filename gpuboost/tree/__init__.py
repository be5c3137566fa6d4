"""Split search, level-by-level growth and leaf values."""
