"""Each edit: the evidence that calls for it, and the source that it gives."""

import re
import subprocess
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from gpuexp.edits.choosing import contents, edits_for
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.remedy import REMEDIES
from gpuexp.edits.source import Project, patch
from gpuexp.model.account import Entry
from gpuexp.model.program import Switch
from gpuexp.model.trial import LineRun, Loader, ModelCall

HEAD = "import gc, os, torch, transformers\nimport lightning as L\nfrom torch import nn, optim\n"
AMPERE, VOLTA = (8, 6), (7, 0)
CALL = ModelCall("a.py:6", 0, {"a.py:6": ["net"]}, True, 100, True, True, True, is_differentiated=True)
LOADER = Loader("a.py:4", 0, 0, False, False, False, is_settled=True)
LOOP = "net = Net()\nfor x in data:\n    y = net(x)\n"


def rows(operator, kernel=None, where="a.py:6"):
    return [Entry("forward", "steady", where, operator=operator, kernel=kernel, wall_ns=100)]


def on(**switches):
    return {"switches": {name: Switch(value, "a.py:4") for name, value in switches.items()}}


def ran(*lines, count=1):
    return {"lines": [LineRun(f"a.py:{line}", 0, count) for line in lines]}


def edited(text, name, **seen):
    Path("a.py").write_bytes(text if isinstance(text, bytes) else (HEAD + textwrap.dedent(text)).encode())
    project = Project(["a.py"], "a.py")
    edits = edits_for(project, Evidence(**{"capability": AMPERE, "cores": 4} | seen))
    chosen = [each for each in edits if each.remedy.name in name.split()]
    return contents(project, chosen)["a.py"].decode("latin-1").removeprefix(HEAD) if chosen else None


CONV, MATMUL, WAITS = (
    {"entries": rows("aten::conv2d")},
    {"entries": rows("aten::mm")},
    {"parts": {"data": 0.5}},
)
BUSY = replace(LOADER, workers=2)
# The edit, the evidence, and the source before and after.
CASES = [
    (
        "anomaly_off",
        on(anomaly_detection=1),
        "torch.autograd.set_detect_anomaly(True)\n",
        "torch.autograd.set_detect_anomaly(False)\n",
    ),
    (
        "anomaly_off",
        on(anomaly_detection=1),
        "with torch.autograd.detect_anomaly(): f()\n",
        "with torch.autograd.set_detect_anomaly(False): f()\n",
    ),
    (
        "anomaly_off",
        on(anomaly_detection=1),
        "L.Trainer(detect_anomaly=True)\n",
        "L.Trainer(detect_anomaly=False)\n",
    ),
    (
        "launch_blocking_off",
        on(launch_blocking=1),
        "os.environ['CUDA_LAUNCH_BLOCKING'] = '1'\nos.environ['A'] = '1'\n",
        "os.environ['A'] = '1'\n",
    ),
    (
        "deterministic_off",
        on(deterministic=1),
        "torch.backends.cudnn.deterministic = True  # why\n",
        "torch.backends.cudnn.deterministic = False  # why\n",
    ),
    (
        "cudnn_on",
        CONV,
        "import torch.backends.cudnn as cudnn\ncudnn.enabled = False\n",
        "import torch.backends.cudnn as cudnn\ncudnn.enabled = True\n",
    ),
    ("cudnn_search_on", CONV, "f()\n", "torch.backends.cudnn.benchmark = True\nf()\n"),
    (
        "cudnn_search_off",
        on(cudnn_benchmark=1) | {"has_new_shapes": True},
        "torch.backends.cudnn.benchmark = True\n",
        "torch.backends.cudnn.benchmark = False\n",
    ),
    (
        "no_empty_cache",
        {"lines": ran(4)["lines"] + ran(6, count=2)["lines"]},
        "torch.cuda.empty_cache()\nwhile x:\n    torch.cuda.empty_cache()\n",
        "torch.cuda.empty_cache()\nwhile x:\n    pass\n",
    ),
    (
        "no_collect",
        ran(6, 7, count=2),
        "def f():\n    # next\n    gc.collect()\n    if x: gc.collect()\ndef later(): gc.collect()\n",
        "def f():\n    # next\n    if x: pass\ndef later(): gc.collect()\n",
    ),
    ("no_collect", ran(4, count=2), "del a; gc.collect()  # free\n", "del a  # free\n"),
    ("threads_to_cores", on(threads=64), "f()\n", "torch.set_num_threads(4)\nf()\n"),
    (
        "one_thread",
        on(threads=4) | {"causes": {"preempted"}},
        "torch.set_num_threads(4)\n",
        "torch.set_num_threads(1)\n",
    ),
    ("tf32", MATMUL, "f()\n", 'torch.set_float32_matmul_precision("high")\nf()\n'),
    (
        "more_workers",
        WAITS | {"loaders": [LOADER]},
        "DataLoader(a)\n",
        "DataLoader(a, num_workers=3)\n",
    ),
    (
        "more_persistent_workers",
        WAITS | {"loaders": [LOADER]},
        "DataLoader(a, 8)\nDataLoader(b)\n",
        "DataLoader(a, 8, num_workers=3, persistent_workers=True)\nDataLoader(b)\n",
    ),
    (
        "more_persistent_workers",
        WAITS | {"loaders": [LOADER]},
        "transformers.TrainingArguments()\n",
        "transformers.TrainingArguments(dataloader_num_workers=3, dataloader_persistent_workers=True)\n",
    ),
    (
        "persistent_workers",
        WAITS | {"loaders": [BUSY]},
        "DataLoader(\n  a,  # all\n)\n",
        "DataLoader(\n  a,  # all\n  persistent_workers=True,\n)\n",
    ),
    (
        "no_workers",
        WAITS | {"loaders": [BUSY]},
        "DataLoader(a, num_workers=n)\n",
        "DataLoader(a, num_workers=0)\n",
    ),
    (
        "pinned_batches",
        {"loaders": [LOADER], "entries": rows("aten::to", "Memcpy HtoD", "a.py:5")},
        "DataLoader(a)\nx.cuda()\ny.to('cpu')\n",
        "DataLoader(a, pin_memory=True)\nx.cuda(non_blocking=True)\ny.to('cpu')\n",
    ),
    (
        "no_gradients",
        {"calls": [replace(CALL, is_differentiated=False)]},
        LOOP,
        "net = Net()\nfor x in data:\n    with torch.no_grad():\n        y = net(x)\n",
    ),
    (
        "frozen_modules",
        {"calls": [replace(CALL, untrained=["body.0"])]},
        LOOP,
        LOOP.replace("()\n", '()\nnet.get_submodule("body.0").requires_grad_(False)\n'),
    ),
    (
        "fused_optimizer",
        {"parts": {"optimizer": 0.2}} | ran(4),
        "optim.AdamW(p, foreach=False)\nif other: optim.SGD(p)\n",
        "optim.AdamW(p, foreach=None, fused=True)\nif other: optim.SGD(p)\n",
    ),
    ("gradients_to_none", {}, "o.zero_grad(set_to_none=False)\n", "o.zero_grad(set_to_none=True)\n"),
    (
        "sparse_embeddings",
        {"causes": {"dense_gradient"}} | ran(4),
        "nn.Embedding(9, 2)\n",
        "nn.Embedding(9, 2, sparse=True)\n",
    ),
    (
        "fused_attention",
        {"causes": {"unfused_attention"}},
        "load(attn_implementation='eager')\n",
        'load(attn_implementation="sdpa")\n',
    ),
    (
        "fused_attention",
        {"entries": rows("aten::softmax")},
        "a = nn.MultiheadAttention()\nx, _ = a(q)\nx, w = a(q)\n",
        "a = nn.MultiheadAttention()\nx, _ = a(q, need_weights=False)\nx, w = a(q)\n",
    ),
    ("generation_cache", {}, "m.generate(x, use_cache=False)\n", "m.generate(x, use_cache=True)\n"),
    ("checkpointing_off", {"parts": {"backward": 0.6}}, "m.gradient_checkpointing_enable()\nf()\n", "f()\n"),
    (
        "channels_last",
        CONV | {"calls": [CALL]},
        LOOP,
        LOOP.replace("()\n", "()\nnet.to(memory_format=torch.channels_last)\n"),
    ),
    ("compiled", {"calls": [CALL]}, LOOP, LOOP.replace("()\n", "()\nnet.compile()\n")),
    (
        "bfloat16",
        MATMUL | {"calls": [CALL]},
        LOOP,
        LOOP.replace(
            "y = net(x)", 'with torch.autocast("cuda", dtype=torch.bfloat16):\n        y = net(x).float()'
        ),
    ),
    (
        "float16",
        MATMUL | {"calls": [CALL], "capability": VOLTA},
        "L.Trainer()\n",
        'L.Trainer(precision="16-mixed")\n',
    ),
]


@pytest.mark.parametrize(("name", "seen", "before", "after"), CASES, ids=[each[0] for each in CASES])
def test_an_edit_changes_just_its_place(work, name, seen, before, after):
    assert edited(before, name, **seen) == after


def test_every_edit_has_a_case():
    assert {each[0] for each in CASES} == {each.name for each in REMEDIES}


@pytest.mark.parametrize(
    ("name", "seen", "text"),
    [
        ("tf32 bfloat16", MATMUL | {"calls": [CALL], "capability": VOLTA}, LOOP),
        ("float16", MATMUL | {"calls": [CALL], "capability": VOLTA, "parts": {"backward": 0.5}}, LOOP),
        ("tf32 bfloat16 float16 cudnn_search_on", CONV | {"calls": [CALL], "capability": None}, LOOP),
        ("more_workers", WAITS | {"loaders": [replace(LOADER, is_iterable=True)]}, "DataLoader(a)\n"),
        ("more_workers", {"loaders": [LOADER]}, "DataLoader(a)\n"),
        *(
            (
                "more_persistent_workers persistent_workers",
                WAITS | {"loaders": [loader]},
                f"b = DataLoader(a)\n{text}",
            )
            for loader, text in [
                (replace(BUSY, is_settled=False), ""),
                (replace(BUSY, is_settled=None), ""),
                (BUSY, "for e in range(99):\n    a.set_epoch(e)\n"),
                (BUSY, "for e in range(99):\n    if e == 90: b.dataset.mosaic = False\n"),
            ]
        ),
        ("cudnn_search_on", CONV | {"has_new_shapes": True}, LOOP),
        ("no_gradients", {"calls": [CALL]}, LOOP),
        (
            "no_gradients",
            {"calls": [replace(CALL, is_differentiated=False, is_training=True)], "parts": {"backward": 0.5}},
            LOOP,
        ),
        ("frozen_modules", {"calls": [replace(CALL, untrained=[""])]}, LOOP + "o.add_param_group(g)\n"),
        (
            "frozen_modules",
            {"calls": [replace(CALL, untrained=[""])]},
            LOOP + "more = list(net.parameters()) if mutual else []\n",
        ),
        (
            "no_gradients",
            {"calls": [replace(CALL, is_differentiated=False)], "has_ended": True},
            LOOP + "    if training:\n        y.sum().backward()\n",
        ),
        ("fused_optimizer", {"parts": {"optimizer": 0.2}} | ran(4), "mine.Adam(p)\n"),
    ],
)
def test_an_edit_is_not_offered_without_its_evidence_or_its_card(work, name, seen, text):
    assert edited(text, name, **seen) is None


# `# is NAME` marks the lines on the way to the call, with the model's name there. `#+` marks the line to be added.
MAKERS = [
    """
    net = Net()
    #+ net.compile()
    for x in data:
        net(x)  # is net
    net = load_best()
    """,
    """
    def main():
        if small:
            net = Small()
        else:
            net: Module = Large()
        #+ net.compile()
        train(net)  # is net
    def export():
        net = Net()
    main()  # is
    """,
    """
    teacher = Net()
    #+ teacher.compile()
    net = Net()
    score(teacher)  # is teacher
    def score(net):
        net(x)  # is net teacher
    """,
    """
    class Other:
        def __init__(self):
            self.net = Net()
    class Job:
        def __init__(self):
            self.net = Net()
            self.net = self.net.cuda()
            #+ self.net.compile()
        def step(self):
            self.net(x)  # is self.net
        def restore(self):
            self.net = load()
    """,
    """
    for fold in folds:
        with quiet():
            net, optimizer = build()
            #+ net.compile()
        for x in data:
            net(x)  # is net
    """,
    """
    net = None
    if distill:
        net = Net()
        if half:
            net = net.half()
        #+ net.compile()
    while True:
        net and net(x)  # is net
    """,
    """
    net = None if alone else Net()
    #+ if net is not None:
    #+     net.compile()
    net(x)  # is net
    """,
    """
    net = Net()
    if resume:
        net = load()
    #+ net.compile()
    net(x)  # is net
    """,
]


@pytest.mark.parametrize("text", MAKERS)
def test_a_model_is_edited_behind_the_statement_that_made_the_one_which_was_called(work, text):
    before = re.sub(r".*#\+.*\n", "", text := textwrap.dedent(text))
    lines = enumerate((HEAD + before).splitlines(), 1)
    names = {f"a.py:{at}": line.split("# is")[1].split() for at, line in lines if "# is" in line}
    assert edited(before, "compiled", calls=[replace(CALL, names=names)]) == text.replace("#+ ", "")


def test_a_model_is_edited_in_the_file_that_made_it(work):
    work.write("a.py", "import engine\nnet = Net()\nengine.train(net)\n")
    work.write("engine.py", "def train(model):\n    model(x)\n")
    call = replace(CALL, where="engine.py:2", names={"engine.py:2": ["model"], "a.py:3": ["net"]})
    project = Project(["a.py", "engine.py"], "a.py")
    after = contents(project, edits_for(project, Evidence(calls=[call])))
    assert after["a.py"] == b"import engine\nnet = Net()\nnet.compile()\nengine.train(net)\n"


def test_gradients_stay_in_a_helper_that_has_another_caller(work):
    text = "def encode(x):\n    return net(x)\ndef predict(x):\n    return encode(x)\n"
    text += "f = lambda: predict(b).backward()\npredict(a)\n"
    names = {"a.py:5": ["net"], "a.py:7": [], "a.py:9": []}
    call = replace(CALL, where="a.py:5", names=names, is_differentiated=False)
    after = text.replace("\npredict(a)", "\nwith torch.no_grad():\n    predict(a)")
    assert edited(text, "no_gradients", calls=[call]) == after


def test_edits_to_one_line_combine(work):
    seen = MATMUL | {"calls": [replace(CALL, is_differentiated=False)]}
    lines = edited(LOOP, "no_gradients bfloat16", **seen).splitlines()
    assert [each.split("(")[0] for each in lines[2:]] == [
        "    with torch.autocast",
        "        with torch.no_grad",
        "            y = net",
    ]


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "--binary", "-p1", "-i"]])
@pytest.mark.parametrize(
    "text",
    [
        b"import gc\r\nwhile x:\r\n\tgc.collect()\r\n\ty = 1\r\n",
        b"\xef\xbb\xbfimport gc\nwhile x:\n  gc.collect()\n  y = '\xc3\xa9'",
        b"# coding: latin-1\nimport gc\nwhile x:\n  y = '\xe9\x0c'\n  gc.collect()\n",
    ],
)
def test_the_patch_fits_a_file_as_it_was_saved(work, tool, text):
    file = work.write("my code/a.py", text)
    project = Project(["my code/a.py"], None)
    seen = Evidence(lines=[LineRun(f"my code/a.py:{line}", 0, 2) for line in range(6)])
    work.write("the.patch", patch(contents(project, []), contents(project, edits_for(project, seen))))
    subprocess.run([*tool, "the.patch"], check=True)
    assert file.read_bytes() == b"".join(each for each in text.splitlines(True) if b"collect" not in each)
