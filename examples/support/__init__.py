"""Customer support on a shop's database."""
