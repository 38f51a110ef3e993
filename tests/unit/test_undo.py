"""A pull that fails is undone, and says so only if that is true."""

import numpy as np
import pytest

from jupyter_gpu_lab import TransferError
from jupyter_gpu_lab.state.analysis.needs import analyse
from jupyter_gpu_lab.state.capture import Request, capture
from jupyter_gpu_lab.state.collect import Ran, collect
from jupyter_gpu_lab.state.diff.tracker import Tracker
from jupyter_gpu_lab.state.load import load_inputs
from jupyter_gpu_lab.state.pull import pull_in_place
from jupyter_gpu_lab.state.submitted import Submitted
from jupyter_gpu_lab.store.home import Home

CELL = "weights += 1; dial.level = 2"
refused_levels = set()


class Dial(float):
    """Its native base hides state, so only its own `__setstate__` can put it back."""

    def __setstate__(self, state):
        if state["level"] in refused_levels:
            self.level = None
            raise ValueError("stuck")
        vars(self).update(state)


@pytest.fixture
def failed_pull(tmp_path):
    def pull(levels):
        notebook, job = {"weights": np.zeros(2), "dial": Dial()}, {}
        notebook["dial"].level = 1
        blobs = Home(tmp_path).create().blobs()
        captured = capture(Request(notebook, analyse(CELL, str)))
        inputs = captured.store(blobs)
        loaded, originals = load_inputs(inputs, blobs, job)
        job |= loaded
        tracker = Tracker.start(job, inputs, loaded, originals)
        exec(CELL, job)
        result = collect(
            tracker, Ran(CELL, {}, None, {"aspects": {}, "environment": {}}, []), blobs
        )
        refused_levels.update(levels)
        with pytest.raises(TransferError) as failure:
            pull_in_place(Submitted.of(captured), result, blobs, force=False)
        return notebook, str(failure.value)

    yield pull
    refused_levels.clear()


def test_all_is_put_back(failed_pull):
    notebook, message = failed_pull({2})
    assert "ValueError: stuck" in message and "Nothing was changed" in message
    assert (notebook["weights"].tolist(), notebook["dial"].level) == ([0, 0], 1)


def test_what_cannot_be_put_back_is_named(failed_pull):
    notebook, message = failed_pull({1, 2})
    assert "could not be put back: a Dial (ValueError: stuck)" in message
    assert "Nothing was changed" not in message and "dial, weights" in message
    assert notebook["weights"].tolist() == [0, 0]  # the rest is still undone
