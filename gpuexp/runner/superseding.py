"""On resuming, sets aside a half-measured group's trials if they must not be pooled with new ones."""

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
    """A group is measured anew if `kept_cast_weights` spoiled its times, or if its hardware is not that of `here`."""
    for group, files in folder.trial_files().items():
        if group in groups and len(files) < len(plan.trials_of(group)):
            point, recorded = plan.first_of(group), read_footer(files[0]).origin.hardware
            if kept_cast_weights(point, recorded) or (
                here and recorded.changes_to(machine_for(here, point).hardware(point.device))
            ):
                set_aside(folder, files)
