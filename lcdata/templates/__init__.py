"""Templates, compiled once to closures. Nothing here does I/O, and data is never read as a template."""

from lcdata.templates.compiler import compile_template
from lcdata.templates.escaping import Escape, opens_json
from lcdata.templates.globals import GLOBALS, NOW, Globals, with_globals
from lcdata.templates.printing import to_text
from lcdata.templates.template import Template


def compile_jinja(source: str, escape: Escape = "none") -> Template:
    # Importing Jinja2 is slow, and most catalogs never use it.
    from lcdata.templates import jinja

    return jinja.compile_jinja(source, escape)
