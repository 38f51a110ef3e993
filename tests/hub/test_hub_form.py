"""What the hub's form promises can be had."""

import json
import re
import time
from dataclasses import replace
from html import unescape

import pytest
from test_hub_options import PROFILES, offer_to

from jupyter_gpu_lab.schedulers.slurm.occupancy import Occupancy, parse_jobs, parse_use
from jupyter_gpu_lab.schedulers.slurm.reservations import expand_nodes, parse_reservations
from jupyter_gpu_lab.spawner.options.choices import AMOUNTS, FieldError
from jupyter_gpu_lab.spawner.options.form import render_form
from jupyter_gpu_lab.spawner.options.schema import parse_profiles

NODE = "n{}|gpu*|mix|2/14/0/16|64000|100|gpu:a100:4,shard:a100:16|gpu:a100:{},{}|1-0|up|{}|"
NO_SHARDS = "shard:a100:0(IDX:N/A)"


def promises(form):
    """Each largest request that the form shows, for any card and any setting of its lists."""
    tables = {}
    for number, hints, body in re.findall(
        r"data-table=\"(\d+)\" data-hints='(.*?)'(.*?)</div>", form, re.S
    ):
        rows = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr><td>.*?</tr>", body)]
        only = [json.loads(hints)[name].removeprefix("Up to ") for name in AMOUNTS]
        tables[int(number)] = rows or [only]
    for profile, places in re.findall(r"value=\"(\w+)\"\s+data-usual=.*?tables='(.*?)'", form):
        for place, number in json.loads(places).items():
            lists = dict(zip(("partition", "account", "gpu_type"), place.split("|"), strict=True))
            for row in tables[number]:
                gpus, shards, cpus, memory, seconds = (
                    "" if cell in ("None", "Leave empty") else cell for cell in row
                )
                options = {"profile": profile, **lists, "cpus": cpus.split(" ")[0]}
                options |= {"memory": memory, "time": seconds}
                yield options | {"gpus": gpus.split(" ")[0] or 0}
                if shards:
                    yield options | {"shards": shards.split(" ")[0]}


@pytest.mark.parametrize("groups", [(), ("lab",), ("lab", "staff")])
def test_all_that_the_form_shows_is_allowed(groups):
    offer = offer_to(*groups)
    offer.nodes = [node._replace(memory_mb=63990) for node in offer.nodes]  # 62.49 GiB
    requests = list(promises(render_form(offer, None, {}, "", "/hub/")))
    choices = [offer.decide(options).choice for options in requests]
    assert max(choice.gpus for choice in choices) == (8 if "staff" in groups else 4)
    assert max(choice.cpus or 0 for choice in choices) == 8


def test_a_refusal_says_what_to_give_up():
    with pytest.raises(FieldError, match="limit of 2 GPUs. You can have it with at most 2 CPUs"):
        offer_to("lab").decide({"gpus": 4, "cpus": 4})


def cards(sinfo, reservations="", running="", age=0):
    """The words of a card for one GPU, and of one for two shards."""
    profiles = parse_profiles([PROFILES[0], {"name": "share", "shards": 2}])
    held = parse_reservations(reservations).values()
    occupancy = Occupancy(parse_use(sinfo), held, time.time() - age)
    occupancy.jobs = parse_jobs(running)
    form = render_form(replace(offer_to(), all_profiles=profiles), occupancy, {}, "", "/hub/")
    found = re.findall(r'<label class="card.*?</label>', form, re.S)
    return [" ".join(unescape(re.sub("<.*?>", "", card, flags=re.S)).split()) for card in found]


def reservation(*settings, start=-60):
    now = int(time.time())
    times = f"StartTime={now + start} EndTime={now + start + 3600}"
    return f"ReservationName=r {times} Nodes=n2 {' '.join(settings)}"


@pytest.mark.parametrize(
    ("used", "running"),
    [
        ("shard:a100:2(IDX:2-3)", "n1|(null)|1|gres:shard:5|N/A|"),  # Slurm 22.05
        ("shard:a100:5(0/4,0/4,4/4,1/4)", ""),  # 24.11
        ("shard:5", ""),
    ],
)
def test_shared_and_reserved_gpus_are_not_free(used, running):
    nodes = [NODE.format(1, "2(IDX:0-1)", used, "mixed"), NODE.format(2, 0, NO_SHARDS, "mixed")]
    whole, share = cards("\n".join(nodes), reservation("TRES=cpu=16 Users=bob"), running)
    assert "0 of 8 GPUs free now: you will wait" in whole
    assert "Not free: 2 shared by shards or MPS, 4 reserved" in whole
    assert "3 of 32 shards free now" in share and "wait" not in share
    assert "Others use the same GPU" in share and "Others" not in whole


@pytest.mark.parametrize(
    ("held", "free"),
    [
        (reservation("TRES=cpu=16 Users=ada"), 0),  # the server does not name it
        (reservation("TRES=cpu=16 Accounts=research Flags=MAGNETIC"), 4),
        (reservation("TRES=cpu=16 Users=-ada Flags=MAGNETIC"), 0),
        (reservation("CoreCnt=2 NodeName=n2 CoreIDs=0-1 TRES=cpu=2,gres/gpu=3 Users=bob"), 1),
        (reservation("TRES=cpu=16 Users=bob", start=3 * 3600), 0),  # within the profile's 4h
        (reservation("TRES=cpu=16 Users=bob", start=5 * 3600), 4),
        (reservation("TRES=cpu=16 Users=bob", start=-2 * 3600), 4),
    ],
    ids=["own", "magnetic", "barred", "gpus", "soon", "later", "over"],
)
def test_which_reservations_are_in_a_servers_way(held, free):
    assert f"{free} of 4 GPUs free" in cards(NODE.format(2, 0, NO_SHARDS, "mixed"), held)[0]


def test_a_reservation_that_the_site_hides_still_counts():
    assert "0 of 4 GPUs free" in cards(NODE.format(2, 0, NO_SHARDS, "mixed+reserved"))[0]


def test_old_figures_are_not_given_as_current():
    assert "4 of 4 GPUs were free 10m ago" in cards(NODE.format(1, 0, NO_SHARDS, ""), age=600)[0]


def test_a_list_of_nodes_is_expanded():
    assert expand_nodes("head,g[08-10,7]-[1]") == ["head", "g08-1", "g09-1", "g10-1", "g7-1"]
