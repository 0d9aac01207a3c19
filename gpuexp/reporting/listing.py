"""What there is to choose from, and what a plan holds."""

from gpuexp.config import yamlfile
from gpuexp.config.catalog import Catalog
from gpuexp.config.own import GROUPS
from gpuexp.model import axes, cases, labels, settings
from gpuexp.model.errors import BadInput
from gpuexp.model.plan import Plan
from gpuexp.plan import cost, schedule
from gpuexp.reporting.blocks import Block, Heading, Note, Table, clipped
from gpuexp.reporting.words import counted, span_text


def _description(catalog: Catalog, group: str, name: str) -> str:
    try:
        node = yamlfile.read(catalog.find(group, name)).mapping("the file").get("description")
    except BadInput as error:
        return f"cannot be used: {error}"
    return str(node.value or "").strip() if node else ""


def sweeps(catalog: Catalog) -> Table:
    return Table(
        ["+sweep=", "question"],
        [[name, _description(catalog, "sweep", name)] for name in catalog.names("sweep")],
        2,
    )


def ops(catalog: Catalog) -> Table:
    rows = []
    for name in catalog.names("ops"):
        try:
            spec = catalog.op(name)
        except BadInput as error:
            rows.append([name, f"cannot be used: {error}", ""])
            continue
        values = {key: spec.choices.get(key, [value]) for key, value in spec.defaults.items()}
        defaults = " ".join(
            f"{key}={'|'.join(axes.text(key, each) for each in values[key])}" for key in values
        )
        rows.append([name, spec.description, defaults])
    return Table(["op=", "what is timed", "defaults, then other choices"], rows, 3)


def presets(catalog: Catalog) -> Table:
    groups = [group for group in GROUPS if group not in ("sweep", "ops")]
    rows = [
        [f"+{group}={name}", _description(catalog, group, name)]
        for group in groups
        for name in catalog.names(group)
    ]
    return Table(["preset", "values"], rows, 2)


def own_groups(catalog: Catalog) -> list[Table]:
    rows = [[f"{group}=", ", ".join(options)] for group, options in catalog.own.groups.items()]
    return [Table(["your group", "options"], rows, 2)] * bool(rows)


def axis_table() -> Table:
    rows = [
        [name, axes.text(name, axis.default), axis.doc] for name, axis in (axes.AXES | axes.FLAGS).items()
    ]
    rows += [[f"{family}.NAME", "", doc] for family, doc in axes.FAMILIES.items() if family != "flags"]
    return Table(["axis", "default", "meaning"], rows, 3)


def setting_table() -> Table:
    rows = [
        [name, settings.text(name, each.default), each.metadata["doc"]]
        for name, each in settings.SETTINGS.items()
    ]
    return Table(["setting", "default", "meaning"], rows, 3)


def planned(plan: Plan) -> list[Block]:
    points = plan.points
    names = cases.varying(points) or ["op"]
    rows = [[clipped(labels.value_text(name, point), 60) for name in names] for point in points]
    fixed = [
        name
        for name in cases.names_in(points)
        if name not in names and not cases.differs(points, name) and points[0][name] is not None
        if name in ("shape", "dtype") or points[0][name] != axes.default(name)
    ]
    seconds = cost.run_seconds(schedule.grouped(plan))
    return [
        Heading(f"{plan.name}: {counted(len(points), 'point')}"),
        *([Note(clipped(labels.label(points[0], fixed), 400))] if fixed else []),
        Table([labels.short(name) for name in names], rows, len(names)),
        Note(
            f"{counted(len(points), 'point')} in {counted(plan.settings.processes, 'process', 'es')}: about {span_text(seconds)} "
            "on a GPU, or longer if the calls are slow. Nothing was run."
        ),
    ]
