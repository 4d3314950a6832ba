import asyncio
import base64

import pytest

from skillyard.errors import InvalidRequest, NotFound, TooLarge
from skillyard.paging import PageRequest
from skillyard.skills.edits import hold_skills
from skillyard.skills.references import InlineSkill, InlineSource, SkillReference
from skillyard.skills.registry import Skills, Upload
from skillyard.skills.settings import SkillSettings
from skillyard.storage.check import check
from tests.rigs.packages import digest, skill_zip

pytestmark = pytest.mark.anyio


@pytest.fixture
def skills(any_storage):
    return Skills(any_storage, SkillSettings(skill_max_package_bytes=1000))


@pytest.fixture
def publish(skills, tmp_path):
    async def publish_(number, **options):
        (tmp_path / str(number)).write_bytes(skill_zip(description=f"Number {number}."))
        return await skills.create("p", Upload(files=[("s.zip", tmp_path / str(number))], **options), upsert=True)

    return publish_


@pytest.fixture
def resolve(skills, any_storage):
    async def resolve_(*requests):
        async with any_storage.blobs.pinned("p") as pins:
            return await skills.resolve("p", pins, requests)

    return resolve_


def inline(content, name="Inline One"):
    data = base64.encodebytes(content).decode() if isinstance(content, bytes) else content
    return InlineSkill(name=name, description="Sent along.", source=InlineSource(data=data))


async def test_twenty_concurrent_uploads_get_twenty_numbers_on_either_database(skills, publish):
    uploaded = await asyncio.gather(*map(publish, range(20)))
    assert sorted(int(each.latest_version) for each in uploaded) == list(range(1, 21))
    assert (await publish(20, dry_run=True)).latest_version == "21"
    (found,) = (await skills.page("p", PageRequest(), search="NUMBER demo")).data
    assert found.latest_version == "20"


async def test_a_reference_means_the_default_the_latest_or_a_pinned_version(publish, resolve):
    for number in (1, 2, 3):
        skill = await publish(number, promote=number == 2)
    asked = [(skill.id, None), ("demo", "latest"), ("demo", 1), (skill.id, "1")]
    resolved = await resolve(*(SkillReference(skill_id=key, version=version) for key, version in asked))
    assert [(each.version, each.description) for each in resolved] == [(n, f"Number {n}.") for n in "2311"]


async def test_an_inline_skill_goes_by_the_requests_name_and_is_not_registered(skills, resolve):
    (found,) = await resolve(inline(skill_zip()))
    assert (found.skill_id, found.slug, found.description) == (None, "inline-one", "Sent along.")
    assert found.digest == digest(skill_zip())
    assert (await skills.page("p", PageRequest())).data == []


async def test_a_bad_inline_skill_is_named(resolve):
    with pytest.raises(InvalidRequest, match=r"'Inline One': source\.data is not base64"):
        await resolve(inline("é!"))
    with pytest.raises(InvalidRequest) as caught:
        await resolve(inline(b"not a zip"))
    assert caught.value.message.startswith("Inline skill 'Inline One': The package is damaged")
    with pytest.raises(TooLarge):
        await resolve(*(inline(skill_zip(), name) for name in "abcdef"))


async def test_a_held_skill_outlives_its_deletion_and_a_deleted_one_cannot_be_held(
    skills, any_storage, publish, resolve
):
    await publish(1)
    resolved = await resolve(SkillReference(skill_id="demo"))
    await any_storage.catalog.write(lambda db: hold_skills(db, "p", "container", resolved))
    await skills.delete("p", "demo")
    assert await any_storage.collect("p") == []
    assert (await check(any_storage)).faults == []
    with pytest.raises(NotFound, match="just been deleted"):
        await any_storage.catalog.write(lambda db: hold_skills(db, "p", "latecomer", resolved))
