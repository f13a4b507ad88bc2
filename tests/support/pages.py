"""Read a report without a browser."""

import base64
import gzip
import json
import re
from pathlib import Path


def data_of(page):
    return gzip.decompress(base64.b64decode(re.search(r'id="data">(.*?)<', page)[1])).decode()


def whole_text(file):
    """Return the page's HTML, followed by its packed tables."""
    page = Path(file).read_text("utf-8")
    return page + data_of(page)


def sections_of(file):
    """Return each section's number of plots and its table, by its heading."""
    page, sections = Path(file).read_text("utf-8"), {}
    tables = json.loads(data_of(page))["tables"]
    for heading, body in re.findall(r'<details data-section="(.*?)"(.*?)</details>', page, re.DOTALL):
        name = re.search(r'data-table="(.*?)"', body)
        sections[heading] = body.count('<div class="plot"'), dict(tables[name[1]]) if name else {}
    return sections
