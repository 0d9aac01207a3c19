"""Starts a begun group again where its earlier trials must not be pooled with new ones."""

from collections.abc import Container

from gpuexp.model.machine import Machine
from gpuexp.model.plan import Plan
from gpuexp.model.result import kept_cast_weights
from gpuexp.runner.environments import machine_for
from gpuexp.store.folder import Folder
from gpuexp.store.trials import read_footer
from gpuexp.store.writer import set_aside


def set_aside_begun_groups(
    folder: Folder, plan: Plan, groups: Container[int], here: Machine | None = None
) -> None:
    """Those that an earlier release measured wrongly and, given `here`, those begun on other hardware."""
    for group, files in folder.trial_files().items():
        if group in groups and len(files) < len(plan.trials_of(group)):
            point, then = plan.first_of(group), read_footer(files[0]).origin.hardware
            if kept_cast_weights(point, then) or (
                here and then.changes_to(machine_for(here, point).hardware(point.device))
            ):
                set_aside(folder, files)
