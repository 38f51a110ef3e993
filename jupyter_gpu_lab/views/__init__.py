"""What people see, as text and as HTML."""
