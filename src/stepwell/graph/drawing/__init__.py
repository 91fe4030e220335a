"""Pictures of a compiled graph: Mermaid, ASCII, SVG and PNG, with no network call."""
