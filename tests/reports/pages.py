"""Parses a report, so that tests can check its structure rather than its captions."""

import base64
import html.parser
from pathlib import Path

import cv2
import numpy as np


class Page(html.parser.HTMLParser):
    """The `source`, `tags`, `text`, table `rows` and decoded `figures` and `thumbnails`."""

    def __init__(self, file):
        super().__init__()
        self.source = Path(file).read_text()
        self.tags, self.text, self.rows, self.figures, self.thumbnails = [], "", [], [], []
        self._is_in_cell = False
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self._is_in_cell = True
            self.rows[-1].append("")
        elif tag == "img":
            png = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/png;base64,"))
            image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
            (self.thumbnails if self._is_in_cell else self.figures).append(image)

    def handle_endtag(self, tag):
        self._is_in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._is_in_cell:
            self.rows[-1][-1] += data
