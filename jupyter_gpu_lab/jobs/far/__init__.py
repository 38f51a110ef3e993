"""The host's side of `--ssh`, which `schedulers.ssh` calls. There, a job is an ordinary one."""
