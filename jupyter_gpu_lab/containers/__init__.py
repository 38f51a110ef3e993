"""Where a job runs: container images, and cached pip packages."""
