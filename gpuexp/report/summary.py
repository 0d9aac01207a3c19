"""The summary that closes a run."""

import shlex
from collections.abc import Callable

from gpuexp.analysis import doctor, labels
from gpuexp.analysis.findings import Finding, grouped
from gpuexp.analysis.labels import Row
from gpuexp.analysis.survey import Survey, key_of
from gpuexp.analysis.words import counted, digits, range_text, time_text
from gpuexp.report.blocks import Block, Heading, Item, Note, Table, clipped
from gpuexp.store.reader import StoredRun

MOST_ROWS = 120
_MOST_KERNELS = 12
_TOP_CAUSES = 4


def short(axis: str) -> str:
    return axis.partition(".")[2] or axis


def summary(run: StoredRun, found: Survey, most_rows: int | None = MOST_ROWS) -> list[Block]:
    blocks = [*heading(run), *results(run, found, most_rows)]
    if found.findings:
        blocks += [
            Heading("Findings, by time lost"),
            *findings(found.findings, causes=_TOP_CAUSES, points=1, brief=True),
        ]
    return [*blocks, Heading(f"Run: {run.folder.path}")]


def heading(run: StoredRun, level: int = 1) -> list[Block]:
    header = run.header
    title = f"{header['sweep']} on {run.hardware}" + (f" ({header['label']})" if header["label"] else "")
    blocks: list[Block] = [
        Heading(title, level),
        *([Note(header["description"])] if header["description"] else []),
    ]
    if run.partial:
        begun = len({key_of(row)[:2] for row in run.rows})
        text = f"This run is partial: {begun:,} of {counted(header['planned_points'], 'point')} have samples so far"
        blocks.append(
            Note(f"{text}. Finish it with: gpuexp resume {shlex.quote(str(run.folder.path))}", warning=True)
        )
    if run.rows and not any(row["gpu_name"] for row in run.rows):
        copies = " Copies are host to host." if any(row["path"] == "copy" for row in run.rows) else ""
        blocks.append(Note(f"No GPU was used: these are CPU times.{copies}", warning=True))
    return blocks


def results(run: StoredRun, found: Survey, most_rows: int | None) -> list[Block]:
    measured = [row for row in run.rows if row["status"] == "ok"]
    blocks: list[Block] = []
    if measured:
        blocks.append(_table(measured, run.rows, found, most_rows))
        if most_rows and len(measured) > most_rows:
            blocks.append(
                Note(
                    f"{len(measured) - most_rows:,} more rows are left out; 'gpuexp show --all' prints them."
                )
            )
        blocks += _kernels(run, measured)
    return blocks + _not_measured(run.rows) + _context(run, measured)


def _table(rows: list[Row], planned: list[Row], found: Survey, most_rows: int | None) -> Table:
    points = [labels.axes_of(row) for row in rows]
    names = labels.varying([labels.axes_of(row) for row in planned])
    staged, shown = any(row["stage"] for row in rows), rows[:most_rows]
    names = names or (
        [] if staged else ["variant" if rows[0]["variant"] else "stmt" if rows[0]["stmt"] else "op"]
    )
    columns = {
        name if [short(n) for n in names].count(short(name)) > 1 else short(name): [
            clipped(labels.value_text(name, values), 40) for values in points[:most_rows]
        ]
        for name in names
    }
    headers, cells = list(columns), list(columns.values())
    if staged:
        headers, cells = [*headers, "stage"], [*cells, [row["stage"] for row in shown]]
    leading = len(headers)
    for header, cell in _measures(shown, found).items():
        column = [cell(row) for row in shown]
        if set(column) != {"-"}:
            headers.append(header)
            cells.append(column)
    return Table(headers, [list(row) for row in zip(*cells, strict=True)], leading)


def _measures(rows: list[Row], found: Survey) -> dict[str, Callable[[Row], str]]:
    def time(column: str) -> Callable[[Row], str]:
        return lambda row: time_text(row[column])

    def number(column: str) -> Callable[[Row], str]:
        return lambda row: "-" if row[column] is None else digits(row[column])

    def error(column: str) -> Callable[[Row], str]:
        return lambda row: "-" if row[column] is None else f"{row[column]:.2g}"

    def position(at: int) -> Callable[[Row], str]:
        return lambda row: time_text(next(iter(found.positions.get(key_of(row), [])[at:]), None))

    def spikes(row: Row) -> str:
        count, slowest_ns = found.spikes.get(key_of(row), (0, 0))
        return f"{count:,}, max {time_text(slowest_ns)}" if count else "-"

    positions = max((len(found.positions.get(key_of(row), ())) for row in rows), default=0)
    measures = {f"call {at}": position(at) for at in range(positions)}
    measures["median"] = time("wall_median_ns")
    measures["95% interval"] = lambda row: (
        range_text(row["wall_low_ns"], row["wall_high_ns"], "–") if row["wall_low_ns"] else "-"
    )
    measures |= {"p99": time("wall_p99_ns"), "first": time("first_ns")}
    measures |= {"on device": time("device_median_ns"), "kernels": time("kernel_median_ns")}
    if any(row["path"] != "memory" or (row["bytes"] or 0) >= 2**16 for row in rows):
        measures["GB/s"] = number("gbps")
        measures["of ceiling"] = lambda row: (
            f"{row['gbps'] / row['ceiling_gbps']:.0%}" if row["gbps"] and row["ceiling_gbps"] else "-"
        )
    if any(row["flops"] and not row["bytes"] for row in rows):
        measures["TFLOP/s"] = number("tflops")
    measures["spikes"] = spikes
    return measures | {"max abs error": error("max_abs_error"), "max rel error": error("max_rel_error")}


def _kernels(run: StoredRun, measured: list[Row]) -> list[Block]:
    if not len(run.kernels):
        return []
    names = labels.varying([labels.axes_of(row) for row in measured])
    slowest: dict[object, Row] = {}
    for kernel in sorted(run.kernels.to_pylist(), key=lambda each: each["time_ns"]):
        slowest[key_of(kernel)] = kernel
    rows = [
        [
            labels.label(labels.axes_of(row), names, row["stage"]),
            clipped(kernel["name"], 70),
            f"{kernel['count']:g}",
            time_text(kernel["time_ns"]),
        ]
        for row in measured
        if (kernel := slowest.get(key_of(row)))
    ]
    return [
        Table(
            ["point", "costliest kernel (all are in kernels.parquet)", "count", "time"],
            rows[:_MOST_KERNELS],
            2,
        )
    ]


def _not_measured(rows: list[Row]) -> list[Block]:
    names = labels.varying([labels.axes_of(row) for row in rows])
    by_reason: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        if row["status"] != "ok":
            by_reason.setdefault((row["status"], row["reason"]), {})[
                labels.label(labels.axes_of(row), names)
            ] = None
    blocks: list[Block] = []
    for (status, reason), points in sorted(by_reason.items())[:20]:
        which = clipped(next(iter(points)), 120) if len(points) == 1 else counted(len(points), "point")
        blocks.append(Note(f"{status.capitalize()} ({which}): {reason}", warning=status == "failed"))
    return blocks + (
        [Note(f"{len(by_reason) - 20} more reasons are in points.parquet.")] if len(by_reason) > 20 else []
    )


def _context(run: StoredRun, measured: list[Row]) -> list[Block]:
    blocks: list[Block] = []
    for clock in ("device", "kernel"):
        reasons = {row[f"{clock}_reason"] for row in measured if row["gpu_name"]} - {None, "not taken"}
        blocks += [Note(f"No {clock} time where {reason}.") for reason in sorted(reasons)]
    for device, row in {row["device"]: row for row in measured}.items():
        floors = (
            f"{clock} {time_text(floor)}"
            for clock in ("wall", "device", "kernel")
            if (floor := row[f"{clock}_floor_ns"])
        )
        ceilings = {
            each["path"]: each["ceiling_gbps"]
            for each in measured
            if each["device"] == device and each["ceiling_gbps"]
        }
        parts = [f"Floors on {device}, not subtracted: {', '.join(floors)}."]
        parts += [f"Ceiling for {path}: {digits(gbps)} GB/s." for path, gbps in ceilings.items()]
        shown = (each for each in measured if each["device"] == device and each["ceiling_gbps"])
        if any((each["gbps"] or 0) > 1.1 * each["ceiling_gbps"] for each in shown):
            parts.append(
                "A rate above it fits a cache, or the machine was busy when the ceiling was measured."
            )
        blocks.append(Note(" ".join(parts)))
    if measured:
        row = measured[0]
        software = [f"torch {row['torch_version']}"]
        software += [f"driver {each['driver_version']}" for each in measured if each["driver_version"]][:1]
        software += [each["pcie_link"] for each in measured if each["pcie_link"]][:1]
        host = f"Host: {row['cpu_name']}, {time_text(row['host_dispatch_ns'])} for a one-element add"
        processes = counted(max(each["processes"] for each in measured), "process", "es")
        blocks.append(Note(f"{host}. {', '.join(software)}; {processes}."))
        used = {
            "threads",
            *(f"cuda:{row['device'].partition(':')[2] or 0}" for row in measured if row["gpu_name"]),
        }
        warnings = (check for check in doctor.examine(run.machine) if check.status == "warning")
        blocks += [
            Note(f"Warning: {check.detail}", warning=True)
            for check in warnings
            if check.name.split()[0] in used
        ]
    return blocks


def findings(
    found: list[Finding], *, causes: int | None = None, points: int | None = 5, brief: bool = False
) -> list[Block]:
    groups = grouped(found)
    blocks: list[Block] = []
    for rank, group in enumerate(groups[:causes], 1):
        affected = len({(each.point_id, each.device) for each in group})
        title = f"{rank}. {group[0].cause}: {time_text(sum(each.lost_ns for each in group))} in {counted(affected, 'point')}"
        lines = [_line(each) for each in group[:points]]
        if not brief:
            lines += [f"… and {len(group) - len(lines):,} more."] * (len(group) > len(lines)) + [
                f"What to do: {group[0].advice}"
            ]
        blocks.append(Item(title, lines))
    if brief:
        more = (
            f"{counted(len(groups) - len(blocks), 'more cause')}, and what"
            if len(groups) > len(blocks)
            else "What"
        )
        blocks.append(Note(f"{more} to do: gpuexp explain RUN. To test the causes, add --confirm."))
    return blocks


def _line(finding: Finding) -> str:
    text = f"{clipped(finding.point, 120)}: {finding.evidence}"
    if finding.effect:
        return f"{text} {finding.status.replace('_', ' ').capitalize()}: {finding.effect}"
    return f"{text} Test: {shlex.join(finding.check)}" if finding.check else text
