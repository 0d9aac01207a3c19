import os
import re
import shutil
import subprocess

import pytest
from helpers import REFERENCE
from markdown_it import MarkdownIt
from PIL import Image

MARKUP = "</script><img src=x onerror=\"document.title='taken'\"> [red]a[/red] *b* |c| `d` ![e](f) \x1b[31m"
SHOWN = MARKUP.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def hostile(new_workspace):
    """A run with markup in its label, a variant's name, its code and an error, and a spike."""
    import yaml

    work = new_workspace("markup")
    variants = {
        MARKUP[:60]: {"setup": "import time", "stmt": "if i == 30: time.sleep(0.077)"},
        "fails": {"stmt": f"raise ValueError({MARKUP!r})"},
        "plain": {"stmt": "pass"},
    }
    sweep = yaml.safe_dump({"description": MARKUP, "variants": variants, "label": MARKUP})
    work.printed = work.sweep(sweep, "processes=1", "samples=20000", "warmup=0", status=1).printed
    return work


def rendered(page, profile):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={profile}",
        "--virtual-time-budget=20000",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    return re.sub(r"<script.*?</script>", "", dom, flags=re.DOTALL)


def test_the_page_draws_every_kind_of_chart_with_the_answer_first(work, tmp_path):
    runs = [REFERENCE / name for name in ("h2d_copy", "idle_gap/H200", "cold_start/H200")]
    work.cli("report", *runs, "-o", "out/report.html")
    dom = rendered(work.path / "out/report.html", tmp_path)
    assert dom.count('data-state="drawn"') == dom.count('<p class="caption">') > 10
    titles = re.findall(r"<h[123][^>]*>([^<]*)", dom)
    charts = {
        "Effects on each machine",
        "Ratios to H100",
        "Time against size",
        "Ratios to unprimed",
        "Stages",
    }
    charts |= {"Each call in order", "Distributions", "Bandwidth against size", "Latency against the gap"}
    charts |= {"Latency against burst position", "Host against device time"}
    assert titles[1] == "Card, link and host" and charts <= set(titles)
    assert dom.index("The PCIe link: against H100") < dom.index("<table") < dom.index('data-state="drawn"')
    assert "<details" in dom and not re.search(r"<details[^>]* open", dom)
    assert set(re.findall(r'href="#([^"]+)', dom)) <= set(re.findall(r' id="([^"]+)', dom))
    assert not re.search(r'(src|href)="https?:', dom)


def test_text_stays_text_in_the_page_and_the_spike_survives_thinning(hostile, tmp_path):
    hostile.cli("report", "run", "-o", "report.html")
    dom = rendered(hostile.path / "report.html", tmp_path)
    assert dom.count('data-state="drawn"') == 3 and "<title>taken" not in dom
    assert "<img" not in re.sub(r'aria-label="[^"]*"', "", dom) and "&lt;/script&gt;&lt;img" in dom
    assert re.search(r'"call":30,"kind":"unexplained"', (hostile.path / "report.html").read_text())


def test_text_stays_text_in_markdown_and_its_charts_exist(hostile):
    hostile.cli("report", "run", "-o", "my report.md")
    tokens = MarkdownIt("commonmark").enable("table").parse((hostile.path / "my report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "strong_open", "strong_close", "image"}
    assert SHOWN in [child.content for child in inline]
    images = [child.attrs["src"].replace("%20", " ") for child in inline if child.type == "image"]
    assert len(images) == 3 and all(Image.open(hostile.path / image).width > 500 for image in images)


def test_text_stays_text_in_the_terminal(hostile):
    assert "[red]a[/red]" in hostile.printed and "\x1b" not in hostile.printed
    hostile.env["FORCE_COLOR"] = "1"
    coloured = hostile.cli("show", "run").stdout
    assert "\x1b[1m" in coloured and "[red]a[/red]" in coloured and "\x1b[31m" not in coloured


def test_units_survive_an_ascii_locale(work):
    work.env |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "µs" in work.cli("show", REFERENCE / "idle_gap/H200").stdout


def test_another_file_type_is_refused(work):
    assert (
        "must end in .html or .md"
        in work.cli("report", REFERENCE / "idle_gap", "-o", "r.pdf", status=2).stderr
    )


@pytest.mark.parametrize("name", ["page.html", "page.md"])
def test_with_little_address_space_a_report_goes_without_its_charts(work, name):
    limited = ["sh", "-c", 'ulimit -v 12000000; exec "$@"', "sh", *work.program]
    subprocess.run([*limited, "report", REFERENCE / "cold_start/H200", "-o", name], check=True)
    text = (work.path / name).read_text()
    assert "The charts are left out" in text and "context" in text
