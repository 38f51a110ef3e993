"""Checks what people write against pydantic models, and words what is wrong."""
