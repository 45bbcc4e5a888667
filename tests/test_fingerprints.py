"""A function's digest changes with all that changes its result, and with nothing else."""

import importlib
import sys
import textwrap

import numpy as np
import pytest
from scipy import spatial

from roitest.stats.fingerprints import code_digest

# Each defines `f`, whose result depends on VALUE.
PIPELINES = {
    "constant": "def f(x): return x > VALUE",
    "global": "level = VALUE\ndef f(x): return x > level",
    "default": "def f(x, level=VALUE): return x > level",
    "closure": "f = (lambda level: lambda x: x > level)(VALUE)",
    "partial": "f = functools.partial(np.less, VALUE)",
    "helper": "def g(x): return x - VALUE\ndef f(x): return g(x) > 0",
    "decorated helper": "@functools.cache\ndef g(): return VALUE\ndef f(x): return x > g()",
    "array": "level = np.full(3, VALUE)\ndef f(x): return x > level",
    "compiled function": "op = [np.sin, np.cos][VALUE - 1]\ndef f(x): return op(x) > 0",
    "settings in an index": """
        settings = {"level": VALUE}
        def f(x):
            x[x < settings["level"]] = 0
            return x
    """,
    "settings in an appended value": """
        levels, log = [VALUE], []
        def f(x):
            log.append(x > levels[0])
            return log[-1]
    """,
    "fitted": """
        class Classifier:
            def fit(self, level): self.level = level
            def predict(self, x):
                self.last = x > self.level
                return self.last
        (classifier := Classifier()).fit(VALUE)
        def f(x): return classifier.predict(x)
    """,
    "bound method": """
        class Classifier:
            def __init__(self): self.cache = {}
            def fit(self, level): self.level = level
            def remember(self, x): self.cache[len(self.cache)] = x
            def predict(self, x): return self.remember(x) or x > self.level
        (classifier := Classifier()).fit(VALUE)
        f = classifier.predict
    """,
    "counter": """
        calls = 0
        def f(x):
            global calls
            calls += 1
            return x > VALUE
    """,
    "class attribute": """
        class Step:
            levels = (VALUE,)
            def __call__(self, x): return x > self.levels[0]
        f = Step()
    """,
    "static method": """
        class Step:
            @staticmethod
            def level(): return VALUE
        def f(x): return x > Step.level()
    """,
    "property": """
        class Step:
            level = property(lambda self: VALUE)
            def __call__(self, x): return x > self.level
        f = Step()
    """,
    "slots": """
        class Step:
            __slots__ = ("level",)
            def __call__(self, x): return x > self.level
        f = Step()
        f.level = VALUE
    """,
    "compiled object": "tree = spatial.cKDTree([[VALUE]])\ndef f(x): return tree.query(x[:, None])",
    "library object": "f = np.polynomial.Polynomial([0, VALUE])",
    "an attribute's namesake": "size = np.random.rand()\ndef f(x): return x.size > VALUE",
    "generator beside it": "rng = np.random.default_rng()\ndef f(x): return rng and x > VALUE",
}
WITH_TORCH = {
    "weights": "net = torch.nn.PReLU(init=VALUE)\ndef f(x): return net(torch.tensor(x).float())",
    "inner layer": """
        class Step(torch.nn.Module):
            def forward(self, x):
                self.last = x
                return x > self.level
        net = torch.nn.Sequential(Step())
        net[0].level = VALUE
        def f(x): return net(x)
    """,
    "mode": """
        net = torch.nn.Dropout().train(VALUE == 1)
        def f(x): return net(torch.tensor(x))
    """,
}


def built(text, value):
    names = {"__name__": "__main__", "np": np, "spatial": spatial}
    imports = "import functools" + ", torch" * ("torch" in text)
    exec(f"{imports}\n{textwrap.dedent(text)}".replace("VALUE", str(value)), names)
    return names["f"]


@pytest.mark.parametrize("name", [*PIPELINES, *WITH_TORCH])
def test_the_digest_follows_the_result_and_not_the_runs(name):
    if name in WITH_TORCH:
        pytest.importorskip("torch")
    first, again, other = (built((PIPELINES | WITH_TORCH)[name], value) for value in (1, 1, 2))
    before = code_digest(first)
    first(np.zeros(3))
    assert before == code_digest(first) == code_digest(again) != code_digest(other)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes importable files, and forgets them again."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.startswith("lab_")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def call(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        forget()

    yield call
    forget()


@pytest.mark.parametrize(
    ("text", "file"),
    [
        ("import lab_a\ndef f(x): return lab_a.g(x)", "lab_b.py"),
        ("from lab_a import g as f", "lab_b.py"),
        ("def f(x):\n    from lab_b import level\n    return x > level", "lab_b.py"),
        ("def f(x): return open('lab.yaml')", "lab.yaml"),
        ("def f(x): return open('lab.pt')", "lab.pt"),
    ],
)
def test_the_users_other_files_count(write, text, file):
    write("lab_a.py", "from lab_b import level\ndef g(x): return x > level")
    digests = []
    for value in (1, 1, 2):
        write(file, f"level = {value}")
        digests.append(code_digest(built(text, value=0)))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("file", ["lab_tool.py", "lab_tool/__init__.py"])
def test_a_library_in_a_folder_of_its_own_counts_by_name(write, file):
    """Unless the function itself comes from it."""
    write("lab_tool-1.0.dist-info/RECORD", f"{file},sha256=,1\n")
    write("lab_own.py", "from lab_tool import g\ndef f(x): return g(x)")
    using, itself = set(), set()
    for value in (1, 2):
        write(file, f"state = {value}\ndef g(x): return x > state")
        using.add(code_digest(importlib.import_module("lab_own").f))
        itself.add(code_digest(importlib.import_module("lab_tool").g))
    assert (len(using), len(itself)) == (1, 2)
