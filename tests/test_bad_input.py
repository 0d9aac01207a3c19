"""Exit 2, a few lines that name the cause and the fix, and nothing written."""

import pytest

from gpuexp.cli.main import main

BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


def refusal(work, capsys, words):
    before = set(work.path.rglob("*"))
    assert main(words) == 2
    out, message = capsys.readouterr()
    assert not out and len(message.splitlines()) <= 9 and set(work.path.rglob("*")) == before
    return message


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("op=h2d +dtpye=float16", "unknown key 'dtpye'. Did you mean 'dtype'?"),
        ("op=h2d device=gpu:1", "Did you mean 'cuda:1'?"),
        ("op=h2dd", "Did you mean 'h2d'?"),
        ("op=h2d dtype=flaot16", "Did you mean 'float16'?"),
        ("+sweep=h2d_cpy", "Did you mean 'h2d_copy'?"),
        ("h2d_copy", "write +sweep=h2d_copy"),
        ("op=h2d gap=-1ms", "gap: '-1ms' is negative"),
        ("op=h2d shape=range(5,5)", "the grid is empty"),
        ("op=h2d shape=0x4", "every length 1 or more"),
        ("op=h2d shape=6B", "not a whole number of float32"),
        ("op=h2d args.non_blokcing=true", "Did you mean 'args.non_blocking'?"),
        ("op=h2d args.dest=new", "fresh, reused"),
        ("op=h2d flags.tf23=true", "Did you mean 'flags.tf32'?"),
        ("op=h2d samples=1,2", "a setting takes one value"),
        ("op=h2d fill=absent.npy", "cannot read 'absent.npy'"),
        ("op=h2d stmt=1", "op and stmt each say what to time"),
        ("stmt=1 stmt=2", "stmt is given twice"),
        ("stmt=f(", "syntax error in line 1"),
        ("shape=8", "nothing to time"),
        ("op=h2d env.CUDA_VISIBLE_DEVICES=1", "Use device=cuda:N"),
        ("+sweep=conv_neighbors stmt=1", "Add variant=alone"),
        ("+sweep=conv_neighbors variant=lone", "Did you mean 'alone'?"),
        ("op=h2d shape=range(1,401) burst=range(1,401)", "160,000 points are over the limit of 100,000"),
        ("op=h2d shape=range(1,1000000000000)", "over the limit"),
        ("op=h2d hydra/launcher=nope", "submitit_local"),
        ("op=h2d hydra.launcher.partition=a", "hydra/launcher=submitit_slurm"),
        ("op=h2d --config-dir nowhere", "is not a folder"),
        ("op=h2d device=cuda", "device=cuda needs a CUDA GPU"),
        ("op=absent.module:make", "there is no module 'absent.module'"),
    ],
)
def test_on_the_command_line(work, capsys, words, expected):
    assert expected in refusal(work, capsys, words.split())


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("grid:\n\top: h2d", 2, "a tab"),
        ("grid:\n  op: h2d\n  shape: 1,024", 3, "[[1], [024]] for several values, or 1024 or 1x024"),
        ("grid:\n  op: h2d\n  gap: 0\n  gap: 1", 4, "duplicate key 'gap' (first on line 3)"),
        ("description: a\ngrid:\xa0\n  op: h2d", 2, "a no-break space"),
        ("grid:\n  op: h2d\n  gap: 0,5", 3, "Write [0, 5] for several values, or 0.5 for one"),
        ("grid:\n  op: h2d\n  shape: [512, 384]", 3, "write 512x384; for several write [[512], [384]]"),
        ("grid:\n  op: h2d\n  dtpye: half", 3, "Did you mean 'dtype'?"),
        ("grid:\n  op: h2d\n  shape: []", 3, "the grid is empty"),
        ("grid:\n  op: nope", 2, "unknown op 'nope'"),
        ("grid:\n  op: h2d\n  samples: 3", 3, "is a setting"),
        ("op: h2d", 1, "Indent it under 'grid:'"),
        ("grid: {stmt: torch.add(x, x)}", 1, "Put quotes around"),
        ("grid: {op: h2d}\nexclude: [{variant: a}]", 2, "unknown variant 'a'"),
        ("defaults: [/shapes: smal]\ngrid: {op: h2d}", 1, "Did you mean 'small'?"),
        ("grid: {op: h2d}\n# caf\xe9".encode("latin-1"), 2, "Save the file as UTF-8"),
        ("grid: " + "[" * 50 + "]" * 50, 1, "nested over"),
        (BOMB, 6, "aliases expanded"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_in_a_file(work, capsys, text, line, expected):
    work.write("conf/sweep/mine.yaml", text)
    message = refusal(work, capsys, ["+sweep=mine"])
    assert f"conf/sweep/mine.yaml, line {line}:" in message and expected in message


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("h2d_copy", "grid: {op: noop}", "same name as a built-in. Rename it"),
        ("mine", "grid: {op: noop}\n" + "#" * 1_000_000, "limit of 1 MB"),
        ("mine", "grid: {op: h2d}\nexclude: [{dtype: float32}]", "removes every point"),
        ("mine", "defaults: [mine]", "include each other"),
    ],
    ids=lambda value: value[:12],
)
def test_of_a_whole_file(work, capsys, name, text, expected):
    work.write(f"conf/sweep/{name}.yaml", text)
    assert expected in refusal(work, capsys, [f"+sweep={name}"])


def test_out_is_never_written_over(work, capsys):
    work.write("old/points.parquet", "")
    work.write("notes/a.txt", "")
    assert "holds another run" in refusal(work, capsys, ["op=noop", "out=old"])
    assert "not an empty folder" in refusal(work, capsys, ["op=noop", "out=notes"])
