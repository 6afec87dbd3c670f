"""Markdown as GitHub's own parser renders it."""

import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

OUR_TAGS = set("p strong code pre br ul li blockquote details summary table thead tbody tr th td".split())
# What GitHub goes on to turn into links, emoji and formulas, anywhere but in code.
LIVE = re.compile(r"@\w|#\d|GH-\d|://|www\.|\b[0-9a-f]{7,40}\b|:\w+:|\$\S[^$]*\S\$(?!\d)")


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self._open = [], []
        self.text = self.prose = self.unfolded = ""
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data
        self.prose += " " if "code" in self._open else data
        self.unfolded += "" if "details" in self._open else data

    def assert_inert(self):
        assert not self._open
        assert set(self.tags) <= OUR_TAGS
        assert not any(map(LIVE.search, self.prose.split("\n")))
        return self
