"""`explain --confirm`: runs the control experiments, and words what they have shown."""

from pathlib import Path

from gpuexp.reporting.progress import Reporter
from gpuexp.reporting.sentences import finding_of, tested
from gpuexp.reporting.survey import Survey, survey
from gpuexp.runner.confirm import confirm
from gpuexp.store.run import StoredRun


def confirmed(run: StoredRun, out: str | None) -> tuple[Survey, Path | None]:
    """Returns the findings with their verdicts, and the controls' folder if any finding had a control."""
    found = survey(run)
    tests, folder = confirm(found.diagnosis, out, Reporter())
    if not folder:
        return found, None
    fresh = ((each, finding_of(each, found.names)) for each in found.diagnosis.conclusions)
    found.findings = [tested(finding, tests[each]) if each in tests else finding for each, finding in fresh]
    folder.write_findings(found.findings)
    return found, folder.path
