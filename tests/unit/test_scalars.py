"""Which scalars a table gets from a job's variables, and which stay out."""

import argparse
import enum
import json
from collections import UserDict, defaultdict, namedtuple
from dataclasses import dataclass
from pathlib import Path

import attrs
import numpy as np
import pydantic
import pytest

from jupyter_gpu_lab.state.scalars import flattening, secrets


def flatten(**values):
    return flattening.flatten(values, values, with_lists=True)


@dataclass(slots=True, frozen=True)
class Slotted:
    rate: float = 0.1


@attrs.define
class Defined:
    rate: float = 0.1


class Model(pydantic.BaseModel, extra="allow"):
    pass


class Declared(pydantic.BaseModel):
    rate: float = 0.1


class Constants:
    rate = 0.1

    def method(self):
        pass


@pytest.mark.parametrize(
    "config",
    [
        {"rate": 0.1, "_private": 1, "weights": np.zeros(3), ("a", "b"): 1},
        {"rate": np.array(0.1)},
        {"rate": np.float64(0.1)},
        defaultdict(list, rate=0.1),
        UserDict(rate=0.1),
        namedtuple("Pair", "rate")(0.1),
        argparse.Namespace(rate=0.1),
        Slotted(),
        Defined(),
        Model(rate=0.1),
        Declared(),
        Constants(),
        Constants,
    ],
    ids=lambda config: type(config).__name__,
)
def test_a_config_is_flattened(config):
    found = flatten(config=config, outer={"inner": config})
    assert json.dumps(found) == json.dumps({"config.rate": 0.1, "outer.inner.rate": 0.1})


def test_what_names_a_choice_is_text():
    mode = enum.Enum("Mode", "FAST").FAST
    found = flatten(c={"mode": mode, "data": Path("/a"), "loss": abs, "sizes": (1, 2), "cap": None})
    assert found == {
        "c.mode": "FAST",
        "c.data": "/a",
        "c.loss": "abs",
        "c.sizes": "[1, 2]",
        "c.cap": None,
    }
    assert flatten(Path=Path, flatten=flatten, Slotted=Slotted, np=np, _=1) == {}


@pytest.mark.slow
def test_libraries_objects_give_their_settings():
    import torch
    from sklearn.linear_model import Ridge

    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5)
    model = Ridge(alpha=3).fit([[1], [2]], [1, 2])
    found = flatten(optimizer=optimizer, model=model, scores={"loss": torch.tensor(2.0)})
    assert (found["optimizer.lr"], found["model.alpha"], found["scores.loss"]) == (0.5, 3, 2)
    assert "model.intercept_" not in found


def test_no_code_of_the_users_runs():
    calls = []

    def record(*arguments):
        calls.append(arguments[1:])
        raise RuntimeError

    hooks = ["__getattribute__", "__iter__", "__len__", "__repr__", "__str__", "__eq__", "__bool__"]
    members = dict.fromkeys([*hooks, "items", "keys", "item"], record) | {"lazy": property(record)}
    config = type("Config", (), members)()
    config.rate = 0.1
    table = type("Table", (dict,), members)(rate=0.2)
    proxy = type("ProxyConfig", (), {"__dict__": property(record), "__class__": property(record)})()
    found = flatten(config=config, table=table, proxy=proxy, among=[config, table])
    assert found == {"config.rate": 0.1, "table.rate": 0.2} and not calls


def test_data_is_left_out_and_the_walk_is_bounded():
    loop = {"rate": 1}
    loop["again"] = loop
    wide = {f"a{n}": {f"b{m}": 0.5 for m in range(200)} for n in range(200)}
    data = {
        "large": dict.fromkeys(range(201), 1),
        "letters": {letter: n for n, letter in enumerate("abcdefghij")},
        "text": "x " * 101,
        "huge": 2**600,
        "history": [0.5] * 17,
    }
    assert flatten(loop=loop, **data) == {"loop.rate": 1}
    found = flatten(wide=wide, last=1)
    assert len(found) == flattening.MOST_SCALARS and found["last"] == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "abc"),
        ("hftoken", "abc"),
        ("cfg.db.password", 1234),
        ("openaiApiKey", "abc"),
        ("api_keys.vendor", "abc"),
        ("AWS_ACCESS_KEY_ID", "abc"),
        ("a", "hf_" + "a" * 30),
        ("a", "sk-proj-" + "a" * 30),
        ("a", "0123456789abcdef" * 2 + "01234567"),
        ("a", "wJalrXUtnFEMI7K7MDENG2bPxRfiCY9xAmPl3KeY"),
        ("a", "postgresql://me:pw@db/runs"),
        ("a", "https://example.org/data?access_token=abc"),
        ("a", "{'token': 'abc'}"),
        ("a", "Bearer abcdef123456789"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_value(name, value):
    assert secrets.without_secrets({name: value, "rate": 1}) == {"rate": 1}


def test_settings_that_only_look_like_secrets_stay():
    settings = {
        "max_tokens": 512,
        "use_auth_token": True,
        "pin_memory": True,
        "tokenizer": "bert-base-uncased",
        "pad_token": "<pad>",
        "label_key": "target",
        "monkey": "patch",
        "checkpoint": "meta-llama/Llama-3-8B-Instruct-GPTQ-Int4-g128",
        "folder": "/scratch/Project2026/ImageNet1k/ResNet50V2/run12",
        "revision": "0123456789abcdef" * 2 + "01234567",
        "task": "task-oriented-dialogue-systems",
    }
    assert secrets.without_secrets(settings) == settings


def test_code_keeps_all_but_its_secrets():
    code = 'os.environ["HF_TOKEN"] = "abc"\nlogin(key=key, rate="0.1")\n%env DB_PASS=abc'
    assert secrets.masked(code) == code.replace("abc", "***")
    assert secrets.masked("password = \"it's cut o…") == 'password = "***'
    assert secrets.masked_settings("+  password: a b\n rate: 1") == "+  password: ***\n rate: 1"


def test_a_pipelines_steps_go_by_their_names():
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    assert flatten(pipe=make_pipeline(SVC(C=3)))["pipe.svc.C"] == 3


@pytest.mark.long
def test_trainers_and_their_models_give_their_settings(tmp_path):
    import lightning
    import transformers

    class Lit(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters()

    config = transformers.BertConfig(vocab_size=4, hidden_size=12, num_hidden_layers=0)
    args = transformers.TrainingArguments(tmp_path, learning_rate=0.5, hub_token="abcd1234")
    found = flatten(
        lit=Lit(0.1),
        fit=lightning.Trainer(max_epochs=3, logger=False),
        tested=[{"loss": 2.0}],
        hf=transformers.Trainer(transformers.BertModel(config), args),
    )
    assert (found["lit.lr"], found["fit.max_epochs"], found["tested.loss"]) == (0.1, 3, 2)
    assert (found["hf.args.learning_rate"], found["hf.model.config.hidden_size"]) == (0.5, 12)
    assert "abcd1234" not in found.values()
