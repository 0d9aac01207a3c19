"""Makes a plan, and settles it once the machine is known."""

from dataclasses import replace

from gpuexp.config.catalog import Catalog
from gpuexp.config.experiment import Experiment
from gpuexp.model import cases
from gpuexp.model.axes import VERSION_AXES
from gpuexp.model.errors import BadInput
from gpuexp.model.plan import Plan
from gpuexp.plan.expand import expand, kept
from gpuexp.plan.schedule import grouped


def make_plan(experiment: Experiment, catalog: Catalog) -> Plan:
    """Plans an experiment, whose settings must be resolved."""
    points = expand(experiment, catalog)
    settings = experiment.settings
    if (settings.rtol, settings.atol) != (None, None) and not any(point.reference for point in points):
        raise BadInput(
            "rtol and atol need a `reference` to compare with, like reference='x.double() @ x.double()'."
        )
    if settings.fail_on and not {"variant", *VERSION_AXES} & set(cases.varying(points)):
        raise BadInput(
            "fail_on needs something to compare: variants, or two values of rev or python, like rev=main,."
        )
    if settings.is_adaptive and (settings.samples == 0 or settings.clocks == ("kernel",)):
        raise BadInput("precision and max_time go by steady wall or device times, and this sweep takes none.")
    ops = {str(point.op) for point in points}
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
