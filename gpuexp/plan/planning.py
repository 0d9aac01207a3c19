"""Makes a plan, and settles it once the machine is known."""

from dataclasses import replace

from gpuexp.config.catalog import Catalog
from gpuexp.config.experiment import Experiment
from gpuexp.model import cases
from gpuexp.model.axes import COMPARED_AXES
from gpuexp.model.errors import BadInput
from gpuexp.model.plan import Plan
from gpuexp.model.point import Point
from gpuexp.model.settings import Settings
from gpuexp.model.trial import Command
from gpuexp.plan.expand import expand, kept
from gpuexp.plan.schedule import grouped


def _check_program_settings(settings: Settings, points: list[Point]) -> None:
    programs, defaults = [point for point in points if point.program], Settings()
    if 0 < len(programs) < len(points):
        raise BadInput(
            "a sweep times either programs or other code, since a step and a call are not measured alike."
        )
    others = ("isolation", "clocks", "evidence") if programs else ("step", "steps", "writable")
    if name := next((each for each in others if getattr(settings, each) != getattr(defaults, each)), None):
        raise BadInput(f"{name} {'does not apply to a program' if programs else 'needs program=SCRIPT'}.")
    if programs and settings.samples == 0:
        raise BadInput("samples=0 would leave a program with no steady step.")


def make_plan(experiment: Experiment, catalog: Catalog) -> Plan:
    """Plans an experiment, whose settings must be resolved."""
    points = expand(experiment, catalog)
    settings = experiment.settings
    if (settings.rtol, settings.atol) != (None, None) and not any(point.reference for point in points):
        raise BadInput(
            "rtol and atol need a `reference` to compare with, like reference='x.double() @ x.double()'."
        )
    if settings.fail_on and not {"variant", *COMPARED_AXES} & (
        set(cases.varying(points)) - {key for key, _ in experiment.templates}
    ):
        raise BadInput(
            "fail_on needs something to compare: variants, or two values of program, patch, rev or python, like rev=main,."
        )
    amounts = (
        {(each.apart_from("items"), each.items) for each in points}
        if any(each.items for each in points)
        else set()
    )
    if len(amounts) > len({call for call, _ in amounts}):
        raise BadInput(
            "items would give one and the same call several amounts of work. Take it from an axis, like "
            "items='${args.batch}', or give each variant its own."
        )
    if "results" in settings.fail_on and not any(
        each.program or each.reference or each.is_built_in for each in points
    ):
        raise BadInput(
            "fail_on=results needs a `reference` to compare with, like reference='x.double().sum()'."
        )
    if settings.is_adaptive and (settings.samples == 0 or settings.clocks == ("kernel",)):
        raise BadInput("precision and max_time go by steady wall or device times, and this sweep takes none.")
    _check_program_settings(settings, points)
    ops = (
        {Command.parse(points[0].program).name} if points[0].program else {str(point.op) for point in points}
    )
    name = experiment.sweep or (ops.pop().rpartition(":")[2] if len(ops) == 1 else "ops")
    on_device = [rule for rule in experiment.exclude if "device" in rule]
    in_variants = sorted({key for variant in experiment.variants.values() for key in variant})
    derived = sorted({key for key, _ in experiment.templates})
    baselines = {
        key: values[0] for key, values in experiment.grid.items() if len(values) > 1 and key not in derived
    }
    baselines["variant"] = next(iter(experiment.variants), None)
    return Plan(
        name, str(experiment.description), points, settings, on_device, [], in_variants, baselines, derived
    )


def settled(plan: Plan, auto_device: str) -> Plan:
    """Resolves `device=auto`, and groups the points accordingly."""
    points = (
        point.changed({"device": auto_device}) if point.kind == "auto" else point for point in plan.points
    )
    return grouped(replace(plan, points=kept(points, plan.exclude), exclude=[]))
