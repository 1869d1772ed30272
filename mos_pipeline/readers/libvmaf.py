"""libvmaf's JSON and XML logs, as one row per frame. Its CSV logs are ordinary tables."""

import io
import json
import re
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal
from mos_pipeline.readers import streams
from mos_pipeline.readers.json_document import parsing_json, records_table
from mos_pipeline.readers.table import Table
from mos_pipeline.store.sources import Source

# libvmaf prints these with printf, which is not JSON.
_NON_FINITE = re.compile(r":\s*-?(?:nan(?:\(ind\))?|inf)(?=\s*[,}])")


def open_json_log(source: Source) -> Table:
    text = _NON_FINITE.sub(":null", streams.whole_text(source))
    with parsing_json(source.name):
        log = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    frames = log.get("frames") if isinstance(log, dict) else None
    if not isinstance(frames, list):
        raise Refusal(f"{source.name} has no list of frames at its top. Give one log to a file.")
    metrics = (frame.get("metrics") if isinstance(frame, dict) else frame for frame in frames)
    return records_table(source.name, list(enumerate(metrics, 1)))


def open_xml_log(source: Source) -> Table:
    frames, depth = [], 0
    text = io.StringIO(streams.whole_text(source).lstrip())
    try:
        for event, element in ElementTree.iterparse(text, ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > limits.NESTING:
                raise Refusal(f"{source.name} is nested over {limits.NESTING} levels deep.")
            if event == "end":
                if element.tag.rpartition("}")[2] == "frame":
                    frames.append(dict(element.attrib))
                element.clear()
    except DefusedXmlException:
        raise Refusal(
            f"{source.name} declares XML entities, which are never expanded. libvmaf writes none; "
            "use its log as written."
        ) from None
    except ParseError as error:
        raise Refusal(f"{source.name} is broken XML ({error}). Write the log again.") from None
    if not frames:
        raise Refusal(f"{source.name} is XML with no <frame> in it. Only libvmaf's XML is read.")
    return records_table(source.name, list(enumerate(frames, 1)))
