"""Rendering of the Jinja templates in the templates directory. Values are HTML-escaped unless marked as safe."""

import re
from importlib.resources import files
from typing import Any

import jinja2

from footfall.analysis.charts.fonts import build_font_face

# Matches all script elements except JSON data. They are ignored when the characters for the embedded font are
# collected, so that characters in library code do not enlarge the font.
_SCRIPT_PATTERN = re.compile(r"<script(?![^>]*json).*?</script>", re.DOTALL)
_JINJA_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FunctionLoader(
        lambda name: (files("footfall.analysis.report") / "templates" / name).read_text("utf-8")
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(template_name: str, /, **variables: Any) -> str:
    """Render the template `template_name` with `variables`.

    If the result has a `<head>`, a font for its Chinese, Japanese and Korean characters is embedded there.
    """
    html = _JINJA_ENVIRONMENT.get_template(template_name).render(**variables)
    head, head_end_tag, body = html.partition("</head>")
    return (
        head + build_font_face(_SCRIPT_PATTERN.sub("", html)) + head_end_tag + body if head_end_tag else html
    )
