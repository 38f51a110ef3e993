"""From what a user typed to a request for a job."""
