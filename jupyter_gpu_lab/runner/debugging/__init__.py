"""What a job keeps for `%jobs stack` and `%jobs debug`."""
