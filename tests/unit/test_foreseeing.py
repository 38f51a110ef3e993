"""What a cell is foreseen to change is what it changes when it runs."""

import linecache
import pickle

import pytest

from jupyter_gpu_lab.state.analysis.changes import foresee
from jupyter_gpu_lab.state.analysis.reads import held_by
from jupyter_gpu_lab.state.analysis.statements import parse_cell

EARLIER = """
import functools, random, numpy as np, pandas as pd, torch
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
x, y = torch.randn(8, 2), torch.randn(8, 1)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 4)
model, teacher = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
scaler = torch.amp.GradScaler(enabled=False)
X, frame, linear = np.random.rand(8, 2), pd.DataFrame({"a": [2, 1]}), LinearRegression()
history, config, order = {"loss": []}, {"epochs": 1}, list(range(50))

def epoch(network, optimizer=None, training=True):
    total = 0
    for inputs, targets in loader:
        with torch.no_grad():
            soft = teacher(inputs)
        loss = (network(inputs) - soft).pow(2).mean()
        total += loss.item()
        if training:
            loss.backward()
            optimizer.step()
    return total

class Trainer:
    def __init__(self): self.net, self.data, self.steps = torch.nn.Linear(2, 1), x, 0
    def run(self):
        self.steps += 1
        with torch.no_grad():
            for parameter in self.net.parameters(): parameter -= 1
    def peek(self): return self.net(self.data)

trainer = Trainer()
fit = functools.partial(epoch, model, optimizer)
"""
NAMES = "x y model teacher X frame linear history config order trainer".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "cell",
    [
        "for _ in range(config['epochs']): history['loss'].append(epoch(model, optimizer))",
        "score = epoch(model, training=False)",
        "fit()",
        "own = torch.optim.Adam(model.parameters())\nepoch(model, own)",
        "model(x).sum().backward(); scaler.step(optimizer)",
        "def go(net):\n    for name, p in net.named_parameters(): p.data.add_(1)\ngo(teacher)",
        "for p, q in zip(teacher.parameters(), model.parameters()): p.data.copy_(q)",
        "torch.nn.init.zeros_(model.weight)",
        "teacher.load_state_dict(model.state_dict())",
        "out = model(x).detach(); out.squeeze_(); out += 1; x.add(y); x.sort()",
        "trainer.run()",
        "trainer.peek()",
        "linear.fit(X, X[:, 0])",
        "make_pipeline(linear).fit(X, X[:, 0])",
        "LinearRegression().fit(X, X[:, 0]); copy = X.copy(); copy[0] = 1; X.sum(); sorted(order)",
        "X[0] = 5; config.update(a=1); random.shuffle(order)",
        "X.sort(axis=0); del config['epochs']",
        "frame.sort_values('a'); frame.assign(b=1); frame.add(1)",
        "frame.replace(2, 3, inplace=True)",
        "frame.loc[0, 'a'] = 7; np.multiply(X, 2, out=X)",
        "for each in (order, history['loss']): each.append(1)",
        "order = order + [1]; order.append(2)",
    ],
)
def test_the_changed_inputs_are_foreseen(cell):
    linecache.cache["<earlier>"] = (len(EARLIER), None, EARLIER.splitlines(True), "<earlier>")
    namespace = {"__name__": __name__}
    exec(compile(EARLIER, "<earlier>", "exec"), namespace)
    inputs = {name: namespace[name] for name in NAMES}

    def states():
        plain = inputs | {"trainer": vars(inputs["trainer"]), "frame": inputs["frame"].to_dict()}
        return {
            name: repr(pickle.dumps(value) if name == "linear" else _shown(value))
            for name, value in plain.items()
        }

    found = foresee(parse_cell(cell, str), namespace, {}).objects
    foreseen = {name for name in NAMES if found.keys() & map(id, held_by(inputs[name], 1000))}
    before = states()
    exec(cell, namespace)
    assert foreseen == {name for name, state in states().items() if state != before[name]}


def _shown(value):
    return value.state_dict() if hasattr(value, "state_dict") else value
