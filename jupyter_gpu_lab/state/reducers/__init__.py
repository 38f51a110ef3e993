"""How Python's own kinds of object are pickled, where pickle's way would change their meaning."""
