"""Ranked search. Tests that take `library` expect the same order from every catalog database."""

import json
import unicodedata

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from skillyard.paging import PageRequest
from skillyard.skills.registry import Skills, Upload
from skillyard.skills.schema import revisions, versions
from skillyard.skills.search import terms
from skillyard.skills.settings import SkillSettings
from tests.rigs.packages import skill_zip

pytestmark = pytest.mark.anyio

SKILLS = {
    "pdf": ("Handles documents.", "Open the file."),
    "pdf-forms": ("Fills PDF forms. PDF in, PDF out.", "pdf " * 50),
    "invoices": ("Merges invoices.", "The result is a PDF."),
    "ledger": ("Keeps the books.", "Reconcile each invoice with the bank."),
    "russian": ("Готовит ОТЧЁТЫ.", "Straße, café, İstanbul, हिन्दी"),
    "chinese": ("生成季度销售报告", "画图"),
    "japanese": ("請求書を作成します", "データベースに保存"),
}


class Library:
    def __init__(self, storage, folder):
        self.storage, self.folder, self.skills = storage, folder, Skills(storage, SkillSettings())

    async def add(self, name, description, body, **options):
        (self.folder / "skill.zip").write_bytes(skill_zip(name, description=description, body=body))
        upload = Upload(files=[("skill.zip", self.folder / "skill.zip")], **options)
        return await self.skills.create("p", upload, upsert=True)

    async def search(self, query, project="p", **page):
        return [skill.name for skill in (await self.skills.ranked(project, query, PageRequest(**page))).data]


@pytest.fixture
def library(any_storage, tmp_path):
    return Library(any_storage, tmp_path)


async def test_skills_are_ranked_by_name_description_and_body_in_any_script(library):
    ids = {name: (await library.add(name, *texts)).id for name, texts in SKILLS.items()}
    expected = {
        "PDF": ["pdf", "pdf-forms", "invoices"],
        "Pdf Forms": ["pdf-forms", "pdf", "invoices"],
        "invoice": ["invoices", "ledger"],
        "how do I go about reconciling?": ["ledger"],
        "ledg": ["ledger"],
        **{query: ["russian"] for query in ("отчеты", "STRASSE", "CAFE", "istanbul", "हिन्दी")},
        **{query: ["chinese"] for query in ("帮我写销售报告", "图")},
        **{query: ["japanese"] for query in ("請求書", "ﾃﾞｰﾀﾍﾞｰｽ")},
        "zebra": [],
        "%' OR \0": [],
    }
    assert {query: await library.search(query) for query in expected} == expected
    assert await library.search("pdf", limit=1, after=ids["pdf"]) == ["pdf-forms"]
    assert await library.search("pdf", project="other") == []


async def test_every_replica_searches_the_default_versions_and_forgets_deleted_skills(library):
    other = Library(library.storage, library.folder)
    await library.add("notes", "Takes notes.", "walrus")
    await library.add("notes", "Takes notes.", "narwhal")
    await library.add("draft", "Is never stored.", "walrus", dry_run=True)
    assert (await other.search("walrus"), await other.search("narwhal")) == (["notes"], [])
    await library.skills.promote("p", "notes", 2)
    assert (await other.search("walrus"), await other.search("narwhal")) == ([], ["notes"])
    await library.skills.delete("p", "notes")
    assert await other.search("narwhal") == []
    assert await library.storage.catalog.rows(sa.select(versions.c.terms)) == []


async def test_versions_stored_by_0_1_are_indexed(library):
    await library.add("notes", "Posts to the #releases channel.", "walrus")
    catalog = library.storage.catalog
    (uploaded,) = await catalog.row(sa.select(versions.c.terms))
    old = {"terms": None, "requirements": None, "disable_model_invocation": None, "description": "Posts to the"}
    await catalog.execute(sa.update(versions).values(old))
    await catalog.execute(sa.delete(revisions))
    assert await library.search("walrus") == await library.search("channel") == ["notes"]
    assert await catalog.row(sa.select(versions.c.terms)) == (uploaded,)


@given(st.text(max_size=40))
def test_a_text_has_every_term_of_itself_as_a_query(text):
    indexed = {term & ~terms.MAX_WEIGHT for term in terms.decode(terms.encode("", "", text))}
    assert terms.of_query(unicodedata.normalize("NFD", text)) <= indexed


def test_the_api_and_the_command_line_rank_alike(api):
    for name in ("invoices", "pdf", "ledger"):
        description, body = SKILLS[name]
        api.post("/skills", files={"files": ("skill.zip", skill_zip(name, description=description, body=body))})

    def names(**query):
        return [skill["name"] for skill in api.get("/skills", **query)["data"]]

    assert names(search="pdf", order="relevance") == ["pdf", "invoices"]
    assert names(search="pdf", order="relevance", name="invoices") == ["invoices"]
    assert names(search="pdf") == ["pdf"]
    header, *rows = map(str.split, api.cli("skills", "list", "--search", "pdf").stdout.splitlines())
    assert (header, [row[0] for row in rows]) == (["NAME", "DEFAULT", "LATEST", "ID", "DESCRIPTION"], ["pdf"])
    listed = json.loads(api.cli("skills", "list", "--search", "pdf", "--ranked", "--json").stdout)
    assert [skill["name"] for skill in listed] == ["pdf", "invoices"]
    for query in ({}, {"search": " "}, {"search": "x" * 2001}):
        reply = api.http.get("/skills", params={"order": "relevance", **query})
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_search")
