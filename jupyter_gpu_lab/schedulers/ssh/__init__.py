"""The backend for `--ssh HOST`: a job is queued there, and its folder is mirrored here.

`jobs.far` is the host's side. `wire`, `listing` and `parts` serve both.
"""
