"""One function for each command. Each imports what it needs, so that reading a run never waits for Hydra."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpuexp.analysis.compare import gate
from gpuexp.cli.arguments import DONE, FAIL_ON_MET, INTERRUPTED, POINT_FAILED
from gpuexp.cli.watch import keys_and_program
from gpuexp.model.errors import BadInput
from gpuexp.model.tuning import TIME_WAS_UP
from gpuexp.reporting import markdown, summary, terminal, writing
from gpuexp.reporting.blocks import Heading, Note, Table
from gpuexp.reporting.progress import Reporter
from gpuexp.reporting.survey import survey
from gpuexp.store.reader import load
from gpuexp.store.run import Run

_TUNE_KEYS = ("out", "label", "step", "steps", "max_time", "writable", "device", "seed", "timeout")
_TUNE_USAGE = """\
usage: gpuexp tune [key=value ...] SCRIPT ARGS...
       gpuexp tune [key=value ...] -m MODULE ARGS...

Try edits on a program, and give those that make it faster as a patch. None of your files is changed.

  out=DIR        the run's folder
  label=NAME     the run's name in comparisons and reports
  max_time=5min  end by then, with the best patch so far
  step=auto      or a function's name, or FILE:LINE, for a loop with no optimizer, loader or module
  steps=N        the steps in each trial
  writable=DIR   a folder that the program may really change
  device, seed and timeout are as in a sweep."""


def _print_json(items: Iterable[dict[str, Any]]) -> None:
    def finite(value: Any) -> Any:
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    lines = (json.dumps({key: finite(value) for key, value in item.items()}) for item in items)
    print("[" + ",\n ".join(lines) + "]")


def _summaries(run: Run, most_rows: int | None = summary.MOST_ROWS) -> None:
    terminal.show(block for stored in run.stored for block in summary.summary(survey(stored), most_rows))


def _warn_if_partial(run: Run) -> None:
    if run.partial:
        terminal.show(
            (Note(f"'{each.folder.path}' is partial.", warning=True) for each in run.stored if each.partial),
            stderr=True,
        )


def _close(folders: list[Path]) -> int:
    run = load(*folders)
    _summaries(run)
    if any(map(gate.has_failed, run.stored)):
        return FAIL_ON_MET
    has_failed = any(result.status == "failed" for stored in run.stored for result in stored.results)
    has_no_verdict = any(stored.header.fail_on and not gate.pairs_of(stored) for stored in run.stored)
    return POINT_FAILED if has_failed or has_no_verdict else DONE


def sweep(arguments: Namespace) -> int:
    from gpuexp.reporting.listing import planned
    from gpuexp.runner.sweep import run_overrides

    swept = run_overrides(arguments.overrides, Reporter(), arguments.config_dir, arguments.config_name)
    if swept.folders:
        return _close(swept.folders)
    terminal.show(block for plan in swept.plans for block in planned(plan))
    return DONE


def hydra_flag(arguments: Namespace) -> int:
    from gpuexp.cli import hydra_flags

    if arguments.shell_completion:
        hydra_flags.complete(arguments)
    elif arguments.info:
        hydra_flags.show_info(arguments)
    else:
        print(hydra_flags.config_text(arguments, arguments.cfg), end="")
    return DONE


def tune(arguments: Namespace) -> int:
    keys, words = keys_and_program("tune", arguments.words, _TUNE_KEYS)
    if not words:
        print(_TUNE_USAGE)
        return DONE
    from gpuexp.tuning.command import tune as run_tune

    progress = Reporter()
    for word in (
        each
        for each in words[1:]
        if "=" in each and each.partition("=")[0] in ("out", "max_time", "writable")
    ):
        progress.remark(f"{word} goes to the program. gpuexp's own keys go ahead of the script.")
    run = load(run_tune([f"{key}={value}" for key, value in keys.items()], words, progress))
    _summaries(run)
    tuning = run.only().folder.read_tuning()
    return INTERRUPTED if tuning and tuning.stopped not in (None, TIME_WAS_UP) else DONE


def resume(arguments: Namespace) -> int:
    from gpuexp.runner.sweep import resume as finish

    return _close(finish(arguments.run, Reporter(), arguments.overrides))


def show(arguments: Namespace) -> int:
    run = load(*arguments.runs)
    if arguments.json:
        _warn_if_partial(run)
        _print_json(run.points.to_pylist())
    else:
        _summaries(run, None if arguments.all else summary.MOST_ROWS)
    return DONE


def explain(arguments: Namespace) -> int:
    run, controls = load(*arguments.runs), None
    if arguments.out and not arguments.confirm:
        raise BadInput("--out names the folder of the control experiments. Add --confirm.")
    if arguments.confirm:
        from gpuexp.confirming import confirmed

        only, controls = confirmed(run.only(), arguments.out)
        found = [only]
    else:
        found = [survey(stored) for stored in run.stored]
    blocks = [block for each in found for block in summary.explanation(each, everything=arguments.all)]
    closing = [
        Heading(f"Run of the controls: {controls}" if controls else "No finding has a control to run.")
    ] * arguments.confirm
    if arguments.json:
        _warn_if_partial(run)
        _print_json(vars(finding) for each in found for finding in each.findings)
    if closing or not arguments.json:
        terminal.show(closing if arguments.json else blocks + closing, stderr=arguments.json)
    return DONE


def compare(arguments: Namespace) -> int:
    from gpuexp.reporting.compared import compare as compare_runs
    from gpuexp.reporting.comparisons import caveats, comparison_blocks

    if arguments.json and arguments.markdown:
        raise BadInput("--json and --markdown each say what to print. Keep one.")
    result = compare_runs(load(*arguments.runs).stored, arguments.by, arguments.clock, arguments.threshold)
    if arguments.json:
        _print_json(map(vars, result))
        if notes := caveats(result):
            terminal.show(notes, stderr=True)
    else:
        most_rows = None if arguments.all else summary.MOST_ROWS
        blocks = comparison_blocks(result, most_rows=most_rows)
        print(
            markdown.with_images(blocks, Path("summary.md")), end=""
        ) if arguments.markdown else terminal.show(blocks)
    if result.fails(arguments.fail_on):
        return FAIL_ON_MET
    return POINT_FAILED if arguments.fail_on and result.has_failed_point else DONE


def report(arguments: Namespace) -> int:
    output = writing.write_report(load(*arguments.runs).stored, arguments.output, arguments.format)
    terminal.show(
        [
            Note(
                f"Wrote {output}"
                + ", a trace for Perfetto" * (output.suffix.lower() == ".json" and not arguments.format)
            )
        ]
    )
    return DONE


def list_choices(arguments: Namespace) -> int:
    from gpuexp.config.catalog import Catalog
    from gpuexp.reporting import listing

    catalog = Catalog(arguments.config_dir)
    tables = (
        listing.sweeps(catalog),
        listing.ops(catalog),
        listing.presets(catalog),
        *listing.own_groups(catalog),
        listing.axis_table(),
        listing.setting_table(),
    )
    terminal.show(tables)
    return DONE


def doctor(arguments: Namespace) -> int:
    from gpuexp.reporting.doctor import examine
    from gpuexp.runner.machine import inspected

    checks = examine(inspected(Reporter()))
    if arguments.json:
        _print_json(map(vars, checks))
    else:
        terminal.show(
            [
                Table(
                    ["check", "status", "detail"],
                    [[each.name, each.status, each.detail] for each in checks],
                    3,
                )
            ]
        )
    return DONE
