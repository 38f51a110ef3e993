"""The job folders on the shared file system: the only place where kernel and job meet."""
