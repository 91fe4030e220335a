"""Equipment diagnosis from sensor readings."""
