"""Sessions, and what they keep between runs."""
