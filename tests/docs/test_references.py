import re

import pytest

from tests.docs.references import ROOT, generate

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_the_generated_pages_and_the_spec_are_up_to_date(server):
    stale = [name for name, text in generate(server).items() if (ROOT / name).read_text() != text]
    assert stale == [], "Run ./run docs"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if page.name != "README.md" and f"{page.name})" not in readme] == []


def test_the_manual_names_only_variables_that_exist():
    known = {
        f"SKILLYARD_{name.upper()}"
        for name in re.findall(r"^\| `(\w+)`", (ROOT / "docs/reference/settings.md").read_text(), re.M)
    }
    named = {name for page in PAGES for name in re.findall(r"\bSKILLYARD_[A-Z_]*[A-Z]\b", page.read_text())}
    assert named - known - {"SKILLYARD_URL", "SKILLYARD_CONFIG"} == set()
