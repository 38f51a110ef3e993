"""Named models: `keeping` takes one out of a job's results, and `loading` gives it back."""
