"""The relative links in the Markdown files."""

import re
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[1]
RELATIVE_LINK_PATTERN = r"\]\((?!https:)([^)#]*)#?([^)]*)\)"  # its groups are the path and the anchor


def read_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve_to_files_and_headings():
    link_count = 0
    broken_links = []
    for page in (*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(RELATIVE_LINK_PATTERN, page.read_text("utf-8")):
            link_count += 1
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in read_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert link_count > 50
    assert broken_links == []
