import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.runs.tools.search.citations import cite
from skillyard.runs.tools.search.fetching import Download
from skillyard.runs.tools.search.filters import Filters
from skillyard.runs.tools.search.reading import Page, PageReader, Unreadable
from skillyard.runs.tools.search.searxng import literal
from skillyard.sessions.events import ROOT, Fact, Input, SearchHit
from skillyard.sessions.items import Search, TextResult, WebSearchCall
from skillyard.workspaces.network.urls import Address
from skillyard_workers.egress.decisions import Refused

SHOWN = ["https://a.test/tide", "https://a.test/Moon_(body)", "https://a.test/é"]
FACTS = [Fact("", ROOT, Input(item=WebSearchCall(action=Search(), results=[TextResult(url=url) for url in SHOWN])))]


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("Twice a day ([source](https://a.test/tide)).", {"[source](https://a.test/tide)": SHOWN[0]}),
        ("See https://A.test/tide/#top, please", {"https://A.test/tide/#top": SHOWN[0]}),
        ("潮汐（https://a.test/tide）。", {"https://a.test/tide": SHOWN[0]}),
        ("(https://a.test/Moon_(body))", {"https://a.test/Moon_(body)": SHOWN[1]}),
        ('[x](https://a.test/%C3%A9 "title")', {'[x](https://a.test/%C3%A9 "title")': SHOWN[2]}),
        ("[made up](https://a.test/tides) and https://b.test/tide and http://[", {}),
    ],
)
def test_only_links_to_what_the_model_was_shown_are_cited(text, cited):
    assert {text[one.start_index : one.end_index]: one.url for one in cite(text, FACTS)} == cited


def test_each_hit_that_is_left_out_has_its_reason():
    expected = {
        "https://a.test/1": None,
        "https://A.test:443/1#part": "duplicate",
        "https://ads.a.test/": "blocked_domain",
        "https://nota.test/": "domain_not_allowed",
        "https://a.test@b.test/": "invalid_url",
        "javascript:alert(1)": "invalid_url",
        "https://www.a.test/2": None,
        "https://a.test/3": "over_limit",
    }
    hits = [SearchHit(rank=rank, url=url, title="", snippet="") for rank, url in enumerate(expected)]
    assert {hit.url: hit.filtered for hit in Filters(["A.test"], ["ads.a.test"]).sift(hits, 2)} == expected


@given(st.builds("".join, st.lists(st.sampled_from(["http://", "a.test", *"/\\@:?#[]% \n\0é8"]), max_size=8)))
def test_a_url_is_refused_or_reads_back_the_same(text):
    try:
        address = Address.parse("http://" + text)
    except Refused:
        return
    assert Address.parse(str(address)) == address
    assert address.target.isascii() and address.target.isprintable() and " " not in address.target


def test_a_query_cannot_give_the_search_server_orders():
    assert literal("!!g css !important :fr a!b") == '"!!g" css "!important" ":fr" a!b'


def test_a_phrase_is_found_across_lines_and_cases():
    page = Page("", "", "a" * 1000 + "High\nWater" + "b" * 1000 + "high water", truncated=False)
    assert page.around("high water", 0, 100).endswith("[Use start=1310 to find more.]")
    assert page.around("high water", 1310, 1000) == "[From character 1710] " + "b" * 300 + "high water"
    assert page.around("low.*", 0, 100) == "[The phrase was not found.]"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        ("text/plain", "utf-8"),
        ("text/plain; charset=nonsense", "utf-8"),
        ("text/csv; charset=ISO-8859-1", "cp1252"),
        ("application/json; charset=utf-8", "utf-16"),
    ],
)
async def test_text_is_decoded_as_a_browser_would(content_type, encoding):
    download = Download("https://a.test/", 200, content_type, "Café: 5 €".encode(encoding), False)
    assert (await PageReader(60).read(download)).text == "Café: 5 €"


@pytest.mark.anyio
async def test_turning_a_page_into_text_has_a_time_limit():
    with pytest.raises(Unreadable, match="limits of time"):
        await PageReader(0.001).read(Download("https://a.test/", 200, "text/html", b"<p>Hello", False))
