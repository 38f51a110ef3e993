"""`--sweep cfg.lr=...`, and the warning for a parameter that makes no difference."""

import pytest
from support.harness import RESET
from support.heavy import add_heavy_libraries

pytestmark = pytest.mark.slow

EARLIER = """
import argparse, attrs, dataclasses, functools, pydantic, types, typing, jupyter_gpu_lab as gpulab
@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 1
    double: float = dataclasses.field(init=False)
    def __post_init__(self):
        if self.lr < 0: raise ValueError("lr is negative")
        object.__setattr__(self, "double", 2 * self.lr)
@dataclasses.dataclass
class Config:
    optim: Optim
    other: Optim
    lr: float = 1
    epochs: int = 2
    @property
    def steps(self): return self.epochs * self.lr
cfg = Config(*[Optim()] * 2)
lr = 1
def train(): return lr
"""


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + EARLIER)
    return shared_kernel


def test_fields_of_every_kind_are_set_and_pulled(kernel):
    kernel.ok("""
class Pair(typing.NamedTuple): a: int; b: int
@attrs.frozen
class Cold: n: int
class Strict(pydantic.BaseModel, frozen=True): n: int
table = {"net": {"sizes": [1, 1], "drop.rate": 1}}; args = argparse.Namespace(depth=1)
pair, cold, strict, frozen = Pair(1, 1), Cold(1), Strict(n=1), Optim()
holder, base, first = types.SimpleNamespace(cfg=cfg), frozen, cfg.optim
""")
    swept = (
        "table.net.sizes[1] table['net']['drop.rate'] args.depth pair.b cold.n strict.n frozen.lr"
    )
    line = " ".join(f"--sweep {name}=5" for name in [*swept.split(), "cfg.optim.lr"])
    seen = "(table, args.depth, tuple(pair), cold.n, strict.n, frozen.double, holder.cfg.optim.double, holder.cfg.other.lr, holder.cfg.lr)"
    ran = kernel.ok(f"%%submit --as run --wait --sweep cfg.lr=0.1,0.2 {line}\nseen = repr({seen})")
    assert not ran.stderr
    expected = ({"net": {"sizes": [1, 5], "drop.rate": 5}}, 5, (1, 5), 5, 5, 10, 10, 1)
    rows = kernel.value("run.table().to_dict('list')")
    assert rows["cfg.lr"] == [0.1, 0.2] and rows["table.net.sizes[1]"] == [5, 5]
    assert rows["seen"] == [repr((*expected, lr)) for lr in (0.1, 0.2)]
    assert kernel.value("(cfg.lr, frozen.lr)") == (1, 1)
    kernel.ok("run[1].pull()")
    assert kernel.value(seen) == (*expected, 0.2)
    assert kernel.value("(base.lr, first.lr, holder.cfg is cfg)") == (1, 1, True)
    kernel.ok("run[0].pull()")
    assert kernel.value("cfg.lr") == 0.1


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("cfg.epoch=1", "cfg has no 'epoch'. Did you mean epochs?"),
        ("cfg.optim.momentum=1", "cfg.optim has no 'momentum'. It has lr, double."),
        ("table.items=1", "table has no 'items'"),
        ("table.sizes[2]=1", "table.sizes has no 2"),
        ("cgf.lr=1", "'cgf' is not defined. Did you mean cfg?"),
        ("cfg.steps=1", "cannot be set"),
        ("cfg.optim.lr=1,-1", "lr is negative"),
        ("cfg..lr=1", "NAME=VALUES"),
        ("cfg.lr=1 --sweep cfg['lr']=2", "twice"),
    ],
)
def test_a_wrong_field_is_refused_before_the_queue(kernel, shared_local, axis, message):
    before = shared_local.folders()
    kernel.ok("table = {'sizes': [1, 2]}")
    assert message in kernel.run(f"%%submit --sweep {axis}\nprint(cfg, table)").stderr
    assert shared_local.folders() == before


@pytest.mark.parametrize(
    ("name", "cell", "warning"),
    [
        ("lr", "x = 1", "never reads it"),
        ("lr", "x = cfg.lr", "Did you mean cfg.lr?"),
        ("rl", "x = dict(rl=1)", "never reads it"),
        ("lr", "print(1)\nlr = 0.1\ntrain()", "assigns lr before it reads it"),
        ("lr", "%%time\nfor lr in [1, 2]: train()\nprint(lr)", "assigns lr before"),
        ("cfg.lr", "train()", "never reads it"),
        ("cfg.lr", "range(cfg.epochs)", "never reads it"),
        ("cfg.lr", "cfg = Config(1, 2); cfg.lr", "assigns cfg before"),
        ("cfg.lr", "cfg.lr = 0.1; print(cfg)", "assigns cfg.lr before"),
        ("lr", "train()", ""),
        ("lr", "train(); lr = 0", ""),
        ("lr", "lr = lr * 2", ""),
        ("lr", "if cfg.epochs > 5: lr = 0\nprint(lr)", ""),
        ("lr", "!echo $lr", ""),
        ("lr", "globals()['l' + 'r']", ""),
        ("cfg.lr", "print(cfg)", ""),
        ("cfg.lr", "cfg.steps", ""),
        ("cfg.lr", "cfg.lr = cfg.lr * 2", ""),
        ("cfg.optim.lr", "cfg.optim.double", ""),
    ],
)
def test_a_parameter_that_is_never_read(kernel, name, cell, warning):
    said = kernel.ok(f"%%submit --dry-run --sweep {name}=1,2\n{cell}").said
    assert warning in said and (f"--sweep {name}: " in said) == bool(warning)


def test_the_fields_of_a_functions_arguments(kernel):
    kernel.ok("""
def work(optim, n, table=None, default=Optim()): return optim.double, n, table["a"], default.lr, cfg.lr
function = functools.partial(work, table={"a": 0})
run = gpulab.submit(function, Optim(), sweep={"optim.lr": [2, 3], "n": 4, "table.a": 5, "default.lr": 6, "cfg.lr": 7})
loose = gpulab.submit(lambda **given: given, sweep={"model.depth": 8})
run.wait(); loose.wait()
""")
    assert kernel.value("run.results()") == [(4, 4, 5, 6, 7), (6, 4, 5, 6, 7)]
    assert kernel.value("loose.results()") == [{"model.depth": 8}]
    assert "Did you mean lr?" in kernel.refused("gpulab.submit(work, Optim(), sweep='optim.lrr=1')")
    idle = kernel.ok("def idle(rate): return 1\ngpulab.submit(idle, sweep='rate=1')")
    assert "idle() never reads it" in idle.stderr
    fixed = kernel.ok(
        "def fixed(rate): rate = 2; return rate\ngpulab.submit(fixed, sweep='rate=1')"
    )
    assert "fixed() assigns rate before" in fixed.stderr
    assert "Did you mean rate?" in kernel.refused("gpulab.submit(idle, sweep='rat=1')")


def test_a_script_gets_a_field_as_an_option(shared_local):
    shared_local.write("show.py", "import sys; print(sys.argv[1:])")
    job = shared_local.submit("--sweep", "optim.lr=0.5", "show.py")
    assert shared_local.gpulab("logs", "--follow", f"{job}_0").stdout == "['--optim.lr=0.5']\n"


@pytest.mark.long
def test_the_configs_of_other_libraries(local):
    kernel = add_heavy_libraries(local).kernel()
    kernel.ok("""
import dataclasses, flax, ml_collections
from omegaconf import OmegaConf
cfg = OmegaConf.create({"optim": {"lr": 1, "betas": [1, 1]}, "copy": "${optim.lr}", "seed": "???"})
OmegaConf.set_struct(cfg, True)
typed = OmegaConf.structured(dataclasses.make_dataclass("Typed", [("n", int, 1)]))
locked = OmegaConf.create({"n": 1}); OmegaConf.set_readonly(locked, True)
ml, cold = ml_collections.ConfigDict({"a": {"b": 1}}), flax.core.FrozenDict({"a": {"b": 1}})
""")
    line = " ".join(
        f"--sweep {name}=5" for name in ("cfg.optim.betas.1", "cfg.seed", "ml.a.b", "cold.a.b")
    )
    seen = "(cfg['copy'], list(cfg.optim.betas), cfg.seed, ml.a.b, cold['a']['b'])"
    ran = kernel.ok(f"%%submit --as run --wait --sweep cfg.optim.lr=2,3 {line}\nseen = {seen}")
    assert not ran.stderr
    for task in (0, 1, 0):
        kernel.ok(f"run[{task}].pull()")
        assert kernel.value("seen") == kernel.value(seen) == (task + 2, [1, 5], 5, 5, 5)
    for axis, why in [
        ("cfg.optim.lrr=1", "mean lr?"),
        ("typed.n=a", "Validation"),
        ("locked.n=2", "read-only"),
    ]:
        assert why in kernel.run(f"%%submit --sweep {axis}\ncfg").stderr
    assert kernel.value("typed.n") == 1
