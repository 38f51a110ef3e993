"""Starts an allocation's cells from a warm process: one that has done their imports already.

It forks the job's host, which forks the leader. So the job has the same tree of processes, in the
same cgroup, as one that starts anew, and is limited, sampled, signalled and ended by the same code.

| Module | Runs in | Does |
|---|---|---|
| `starter` | the allocation | finds or starts the warm process that suits a job |
| `server` | the warm process | takes requests |
| `preloading` | the warm process | imports, and refuses what a fork would not copy soundly |
| `installed` | the warm process | tells whether an import would still give the same |
| `forked` | its forks | becomes the host and the leader |
"""
