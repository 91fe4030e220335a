"""What the inspector shows, read from a store's records alone. `page/` is built from `ui/`."""
