"""What people are shown of jobs, read from the jobs' folders."""
