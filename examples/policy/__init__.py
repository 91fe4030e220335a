"""Questions about a long policy, answered department by department."""
