import re
import runpy
import shlex

import pytest
from helpers import ROOT

from gpuexp.cli.main import main

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_reference_and_the_transcripts_are_current(work, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    current = runpy.run_path(str(ROOT / "scripts/write_docs.py"))["current"]()
    assert [page.name for page, text in current.items() if page.read_text() != text] == [], (
        "run scripts/write_docs.py"
    )


@pytest.mark.parametrize("page", ["analysis.md", "python.md"])
def test_the_python_snippets_run(work, capsys, page):
    (work.path / "outputs").mkdir()
    (work.path / "outputs/reference").symlink_to(ROOT / "outputs/reference")
    for snippet in blocks(ROOT / "docs" / page, "python"):
        exec(snippet, {})
        assert capsys.readouterr().out.strip()


def test_every_sweep_command_and_file_in_the_docs_can_be_planned(work):
    (work.path / "examples").symlink_to(ROOT / "examples")
    for page in PAGES:
        for text in blocks(page, "yaml"):
            work.write(re.match(r"# (conf/\S+)", text)[1], text)
    lines = [
        line
        for page in PAGES
        for text in blocks(page, "sh")
        for line in text.replace("\\\n", " ").splitlines()
    ]
    sweeps = [
        words[1:]
        for line in lines
        if (words := shlex.split(line, comments=True))[:1] == ["gpuexp"] and "=" in words[1]
    ]
    assert len(sweeps) > 10
    for words in sweeps:
        assert main([*words, "dry_run=true"]) == 0, words


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
