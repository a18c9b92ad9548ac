"""Embedding of a font for Chinese, Japanese and Korean (CJK) text, which many machines do not have installed."""

import base64
import io
import re
from functools import lru_cache
from importlib.resources import files

CJK_FONT_FAMILY = "Noto Sans CJK JP"  # Despite its name, this font covers all three languages.
CJK_FONT_PATH = str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf")
_CJK_PATTERN = re.compile(
    "[\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U0003ffff]"
)


def extract_cjk_characters(text: str) -> str:
    """Return the distinct CJK characters of `text` in sorted order."""
    return "".join(sorted(set(_CJK_PATTERN.findall(text))))


def build_font_face(text: str) -> str:
    """Return a `<style>` element that embeds the glyphs of the CJK characters in `text`, or "" if there are none."""
    characters = extract_cjk_characters(text)
    if not characters:
        return ""
    font_url = f"url(data:font/otf;base64,{_encode_font_subset(characters)})"
    return f'<style>@font-face {{ font-family: "Footfall CJK"; src: {font_url}; }}</style>'


@lru_cache(maxsize=1)
def _encode_font_subset(characters: str) -> str:
    """Return the base64 encoding of an OpenType font that contains only `characters`."""
    from fontTools import subset

    options = subset.Options(layout_features=[], hinting=False, desubroutinize=True)
    # These tables are slow to read and are not needed.
    options.drop_tables += ["GSUB", "GPOS", "BASE", "VORG", "vhea", "vmtx"]
    subsetter = subset.Subsetter(options)
    buffer = io.BytesIO()
    subsetter.populate(text=characters)
    with subset.load_font(CJK_FONT_PATH, options, dontLoadGlyphNames=True) as font:
        subsetter.subset(font)
        font.save(buffer)
    return base64.b64encode(buffer.getvalue()).decode()
