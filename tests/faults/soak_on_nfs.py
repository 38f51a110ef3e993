"""The soak, inside tools/nfs-cluster. test_faults_processes.py starts it."""

import os

from jobs.on_nfs import workspace_in
from support.faults import soak


def test_the_soak():
    soak(workspace_in("/home/user"), int(os.environ["SOAK_JOBS"]), seconds=1350)
