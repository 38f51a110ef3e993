"""What a user may ask for, and the form that asks."""
