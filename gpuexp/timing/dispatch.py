"""From a task to the function that does it."""

from gpuexp.runner.tasks import Calibrate, FindFunctions, Heartbeat, Measure, Probe
from gpuexp.timing import calibration, probe
from gpuexp.timing.group import measure_group


def perform(task: Probe | FindFunctions | Calibrate | Measure, heartbeat: Heartbeat) -> object:
    match task:
        case Probe():
            return probe.machine_record()
        case FindFunctions():
            return probe.find_functions(task.names)
        case Calibrate():
            return calibration.calibrate(task)
        case Measure():
            return measure_group(task, heartbeat)
