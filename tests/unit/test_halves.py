"""A large blob is read on two cores."""

import os

from jupyter_gpu_lab.runner.transfer.halves import read_in_halves


def test_it_fills_the_target_or_says_that_it_has_not(tmp_path):
    data = os.urandom(100_001)
    (tmp_path / "blob").write_bytes(data)
    with open(tmp_path / "blob", "rb") as file:
        target = bytearray(len(data))
        assert read_in_halves(file.fileno(), memoryview(target)) and target == data
        assert not read_in_halves(file.fileno(), memoryview(bytearray(len(data) + 1)))
