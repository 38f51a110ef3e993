"""Cells that run in the notebook, and again on each rank of each later job (`%%everywhere`).

The job must end up as the notebook is, although the notebook has gone on since the cell ran. So:

1. `cells` notes what a cell read, and `made` what it made, object by object.
2. `sending` sees what has changed since. What the cell made and is unchanged is not sent, and what
   holds it gets a `references` label. What has changed is sent, as any other variable is.
3. `replay` runs the cell in the job on its inputs as they were, and then puts the notebook's later
   changes back. What the job goes on to change returns as new objects.
"""
