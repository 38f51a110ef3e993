"""The notebook's side: submits jobs, follows them, and brings their results back."""
