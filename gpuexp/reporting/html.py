"""Blocks as one HTML page that needs no network."""

import re
from pathlib import Path

import jinja2

from gpuexp.reporting import vega
from gpuexp.reporting.blocks import Block, Chart, Folded, Heading, clipped, printable, without_charts


def page(title: str, blocks: list[Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "kind": lambda block: type(block).__name__}
    numbers: dict[int, int] = {}
    environment.filters["anchor"] = lambda block: f"part-{numbers.setdefault(id(block), len(numbers))}"
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    try:
        # Altair's own export puts the data into a script unescaped. Here only the libraries are inlined so.
        libraries = re.sub(r"<(?=/script|!--)", r"\\x3C", vega.javascript(), flags=re.IGNORECASE)
    except vega.CannotDraw as error:
        libraries, blocks = "", without_charts(blocks, str(error))
    return environment.get_template("page.html").render(
        title=title, blocks=blocks, sections=_sections(blocks), libraries=libraries
    )


def _sections(blocks: list[Block]) -> list[list[tuple[Block, str]]]:
    """Each is its heading, and then its charts and folded parts."""
    found: list[list[tuple[Block, str]]] = []
    for block in blocks:
        if isinstance(block, Heading) and block.level == 2:
            found.append([(block, block.text)])
        elif found and isinstance(block, Chart | Folded):
            found[-1].append((block, clipped(block.title.partition(":")[0], 40)))
    return found
