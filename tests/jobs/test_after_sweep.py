"""`--after` a sweep."""

import pytest

pytestmark = pytest.mark.slow


def test_the_next_cell_gets_a_list_of_each_result(shared_kernel):
    kernel = shared_kernel
    kernel.ok("model = {'w': 1}\nx = 'mine'\ndef lowest(): return min(loss)")
    kernel.ok(
        "%%submit --sweep rate=3,1,2 --as sweep\nimport math\n"
        "for x in range(2): model['w'] += rate\nloss = rate / 10\nif rate == 1: note = 'best'"
    )
    ran = kernel.ok(
        "%%submit --after sweep --wait\nat = loss.index(lowest())\nbest = model[at]\n"
        "seen = rate, loss, note, x, math.floor(2.5), len(sweep.results())"
    )
    assert not ran.stderr
    lists = [3, 1, 2], [0.3, 0.1, 0.2], [None, "best", None]
    assert kernel.value("(best, seen)") == ({"w": 3}, (*lists, "mine", 2, 3))
    assert kernel.value("(model, 'loss' in dir())") == (
        {"w": 1},
        False,
    )  # the lists stay in the job


def test_after_a_search_it_starts_from_the_best_trial(shared_kernel):
    shared_kernel.ok("seen = []")
    shared_kernel.ok(
        "%%submit --search n=0:2 --minimize loss --as search\nseen.append(n)\nloss = 1 / n"
    )
    shared_kernel.ok("%%submit --after search --wait\nbest = n, loss, list(seen)")
    assert shared_kernel.value("best") == (2, 0.5, [2])


def test_nothing_is_worked_out_from_part_of_a_sweep(shared_kernel):
    shared_kernel.ok("%%submit --sweep n=1,0 --as part\nshare = 1 / n")
    shared_kernel.ok("part.wait()")
    assert "1 failed" in shared_kernel.refused("%%submit --after part\ntotal = sum(share)")
