"""For tests of the jobs in tests/fixtures."""

import marshal
import pickle
import sys


def give_our_paths(folder, workspace):
    """Give a stored job this machine's paths, for those of the one that it was made on."""
    record, blobs = folder.read("job"), folder.blobs()
    settings = marshal.loads(blobs.read(record["inputs"]["surroundings"]))
    settings["process"] |= {"cwd": pickle.dumps(str(workspace.cwd)), "path": pickle.dumps(sys.path)}
    record["inputs"]["surroundings"] = blobs.put([marshal.dumps(settings, 2)])
    folder.write("job", record | {"cwd": str(workspace.cwd), "python": sys.executable})
    folder.write("env", workspace.environment)
