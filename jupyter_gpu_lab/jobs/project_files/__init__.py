"""The files of the notebook's folder, for jobs on another machine: `--files` and `%jobs fetch`."""

FAR = "jupyter_gpu_lab.jobs.project_files.on_host"
MAX_FILE_BYTES = 10 * 2**20  # of one that is sent
NOT_OURS = "not ours"  # in place of a digest there: a folder, or what lies behind a link
