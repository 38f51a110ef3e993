"""The backend for one machine: each job gets a detached host process."""
