"""Loan approval: three agents in parallel, a decision, and a pause for proof of income."""
