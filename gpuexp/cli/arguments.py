"""The commands and their flags. Imports nothing heavy, so that --help answers at once."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.samples import CLOCKS
from gpuexp.model.settings import FAILING_VERDICTS
from gpuexp.model.version import VERSION

DONE, POINT_FAILED, BAD_INPUT, FAIL_ON_MET, INTERRUPTED = 0, 1, 2, 3, 130

COMMANDS = {
    "show": "Print the summary that a run printed.",
    "explain": "Say why a run's numbers look as they do.",
    "compare": "Compare runs with the first, or one run along an axis.",
    "report": "Write findings, charts and tables as HTML or Markdown, or the traces for Perfetto.",
    "watch": "Run a program unchanged, and say where its time goes.",
    "tune": "Try edits on a program, and give those that make it faster as a patch.",
    "resume": "Finish an interrupted run or suite. This executes the run's code.",
    "list": "List the sweeps, ops, presets, axes and settings.",
    "doctor": "Check this machine for what would spoil a measurement.",
}
_OVERVIEW = """\
Time PyTorch under declared conditions, keep every sample, and say why.

examples:
  gpuexp +sweep=h2d_copy
  gpuexp +sweep=h2d_copy shape=1MiB,64MiB dtype=fp16 gap=0,10ms
  gpuexp setup='w = torch.rand(64, 64, device=device)' stmt='torch.mm(x, w)' shape=64x64
  gpuexp watch train.py --epochs 1
  gpuexp tune train.py --epochs 1
  gpuexp program=before.py,after.py

commands (each has its own --help):
"""
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_REFUSED_FLAGS = {
    "--hydra-help": "'gpuexp --help' has the flags, and '--cfg hydra' prints Hydra's keys.",
    "--experimental-rerun": "Use 'gpuexp resume RUN', or run it anew with --config-name RUN/config.yaml.",
}
_STATUS = "exit status: 0 done, 1 a point failed, 2 bad input, 3 fail_on met, 130 interrupted"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See '{self.prog} --help'.")


def _fraction(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a fraction like 0.05 or 5%") from None


def _verdicts(text: str) -> list[str]:
    if unknown := [each for each in text.split(",") if each not in FAILING_VERDICTS]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is none of {', '.join(FAILING_VERDICTS)}")
    return text.split(",")


def _config_dir(parser: _Parser) -> None:
    parser.add_argument(
        "--config-dir",
        "-cd",
        "--config-path",
        "-cp",
        action="append",
        default=[],
        metavar="DIR",
        help="another folder like ./conf",
    )


def _sweep_parser() -> _Parser:
    listed = "\n".join(f"  {name:9}{text}" for name, text in COMMANDS.items())
    parser = _Parser(
        "gpuexp",
        description=_OVERVIEW + listed,
        epilog=_STATUS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=v1,v2",
        help="a sweep, preset, axis or setting; see 'gpuexp list'",
    )
    parser.add_argument(
        "--multirun", "-m", "--run", "-r", action="store_true", help="accepted; every run is a sweep"
    )
    parser.add_argument(
        "--config-name", "-cn", metavar="NAME", help="a whole experiment in one file, in ./conf"
    )
    parser.add_argument(
        "--cfg", "-c", choices=("job", "hydra", "all"), help="print the merged config, and run nothing"
    )
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve its interpolations")
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print only this part")
    parser.add_argument(
        "--info",
        "-i",
        nargs="?",
        const="all",
        metavar="TOPIC",
        help=f"print which files apply, and run nothing: {', '.join(_INFO_TOPICS)}",
    )
    parser.add_argument(
        "--shell-completion",
        "-sc",
        action="store_true",
        help='for tab completion: eval "$(gpuexp -sc install=bash)"',
    )
    _config_dir(parser)
    parser.add_argument("--version", action="version", version=f"gpuexp {VERSION}")
    return parser


def _command_parser(name: str) -> _Parser:
    parser = _Parser(f"gpuexp {name}", description=COMMANDS[name])
    parser.set_defaults(handler="list_choices" if name == "list" else name)
    if name in ("show", "explain", "compare", "report"):
        parser.add_argument(
            "runs",
            nargs="+",
            metavar="RUN",
            help="a run's folder, a folder of runs, or a trace of torch.profiler",
        )
    if name in ("show", "explain", "compare", "doctor"):
        parser.add_argument("--json", action="store_true", help="print one JSON list and nothing else")
    if name in ("show", "explain", "compare"):
        parser.add_argument("--all", action="store_true", help="print every row, however many")
    if name == "explain":
        parser.add_argument(
            "--confirm", action="store_true", help="run each finding's control; this executes the run's code"
        )
        parser.add_argument("--out", metavar="DIR", help="the folder for the controls' run")
    elif name == "compare":
        parser.add_argument("--by", metavar="AXIS[=BASELINE]", help="compare within one run, along this axis")
        parser.add_argument(
            "--markdown", action="store_true", help="print Markdown, as for a CI job's summary"
        )
        parser.add_argument("--clock", default="wall", choices=list(CLOCKS))
        parser.add_argument(
            "--threshold", type=_fraction, help="the least difference that counts (5%%, or the sweep's own)"
        )
        parser.add_argument(
            "--fail-on",
            action="extend",
            default=[],
            type=_verdicts,
            metavar="VERDICT,...",
            help=f"exit with 3 on these: {', '.join(FAILING_VERDICTS)}",
        )
    elif name == "report":
        parser.add_argument(
            "--output",
            "-o",
            required=True,
            metavar="FILE",
            help="ends in .html or .md, or in .json for Perfetto",
        )
        parser.add_argument(
            "--format", help="github-benchmark or bencher: JSON for a service that keeps a history"
        )
    elif name == "resume":
        parser.add_argument("run", metavar="RUN")
        parser.add_argument(
            "overrides", nargs="*", metavar="hydra/launcher=...", help="to finish it on a cluster"
        )
    elif name == "list":
        _config_dir(parser)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    first = argv[0] if argv else "--help"
    if first == "tune":  # the words behind the script are the program's
        return argparse.Namespace(handler="tune", words=argv[1:])
    if first in COMMANDS:
        return _command_parser(first).parse_intermixed_args(argv[1:])
    if re.fullmatch(r"[A-Za-z]\w*", first):
        raise BadInput(f"{unknown('command', first, COMMANDS)} To run a sweep, write +sweep={first}.")
    return _sweep_arguments(argv or [first])


def _sweep_arguments(argv: Sequence[str]) -> argparse.Namespace:
    for flag, advice in _REFUSED_FLAGS.items():
        if any(word.partition("=")[0] == flag for word in argv):
            raise BadInput(f"{flag} is not supported. {advice}")
    arguments = _sweep_parser().parse_intermixed_args(argv)
    if arguments.info and "=" in arguments.info:  # an override that follows a bare --info
        arguments.overrides, arguments.info = [arguments.info, *arguments.overrides], "all"
    if arguments.info and arguments.info not in _INFO_TOPICS:
        raise BadInput(f"--info: {unknown('topic', arguments.info, _INFO_TOPICS)}")
    printing = [arguments.cfg, arguments.info, arguments.shell_completion]
    if sum(map(bool, printing)) > 1:
        raise BadInput("--cfg, --info and -sc each say what to print. Keep one.")
    if arguments.package and not arguments.cfg:
        raise BadInput("--package picks a part of what --cfg prints. Add --cfg job.")
    arguments.handler = "hydra_flag" if any(printing) else "sweep"
    return arguments
