"""From a vague request to a reviewed specification."""
