"""Orders: create, pay, reserve stock and ship, with undo, against a service that misbehaves."""
