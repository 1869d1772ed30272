"""Text coming in from users' files, and going out into Markdown."""

import re
from collections.abc import Iterable, Sequence

import charset_normalizer

from mos_pipeline.base.errors import Refusal

# Strictest first. Ranked by language instead, Chinese names in UTF-8 pass for Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A range or a unit. Other words in brackets change the meaning, as in `MOS (std)`.
_UNIT = r"[(\[]([\W\d]|to|acr|dcr|px|pixels|fps|hz|points|count)*[)\]]"
VIDEO_SUFFIX = r"(?i)\.(mp4|m4v|mkv|webm|mov|avi|yuv|y4m|ts|mpe?g|flv|wmv|ivf|h?26[456]|hevc)$"


def encoding_of(data: bytes, name: str) -> str:
    """Which of the encodings that editors and spreadsheets write these bytes are in."""
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    )
    if not matches:
        raise Refusal(
            f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or name its "
            "encoding in the manifest entry, as in encoding: shift_jis."
        )
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def normalised(header: str) -> str:
    """A header without its case, spacing, unit, or the `X.` and `x_` that R and MATLAB prefix."""
    bare = re.sub(rf"^(x[._]+|ï\.\.)|(?<=.){_UNIT}\s*$", "", header.casefold())
    return re.sub(r"[\W_]+", "", bare)


def markdown_text(text: object) -> str:
    """Text that Markdown shows as it is, also inside a table."""
    flat = " ".join(str(text).split())
    escaped = re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", flat)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)
