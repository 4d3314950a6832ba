"""The contract suite: a test that uses these fixtures runs on every runtime."""

import pytest
from msgspec.structs import replace

from skillyard_workers.guest import layout
from skillyard_workers.runtimes.pool import Sandboxes
from skillyard_workers.runtimes.protocol import Spec
from tests.rigs.sandboxes import Box

_ON_AN_ENGINE = [pytest.mark.services, pytest.mark.timeout(1200)]
RUNTIMES = [
    "bubblewrap",
    pytest.param("unprivileged", marks=pytest.mark.slow),
    pytest.param("docker", marks=_ON_AN_ENGINE),
    pytest.param("kubernetes", marks=_ON_AN_ENGINE),
]


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request):
    """A function that makes the runtime, and an image for it."""
    return request.getfixturevalue(f"{request.param}_runtime")


@pytest.fixture(scope="module")
async def sandboxes(runtime, anyio_backend):
    make, image = runtime
    pool = Sandboxes(make(), Spec(image=image))
    yield pool
    await pool.aclose()


@pytest.fixture(scope="module")
def _spare_boxes(sandboxes):
    return {}


@pytest.fixture
async def take_box(sandboxes, _spare_boxes):
    """Gives empty sandboxes. A pod takes seconds to start, so one that a test leaves quiet is cleaned and kept."""
    taken = []

    async def take(limits=sandboxes.default.limits):
        spec = replace(sandboxes.default, limits=limits)
        taken.append(Box(_spare_boxes.pop(spec, None) or await sandboxes.acquire(spec)))
        return taken[-1]

    yield take
    for box in taken:
        if box.guest.alive and not (await box.guest.activity()).processes and box.sandbox.spec not in _spare_boxes:
            await box.out("chmod -R u+rwX /mnt/data ~; find /mnt/data ~ /tmp /dev/shm -mindepth 1 -delete")
            await box.capture()
            await box.capture(layout.HOME)
            await box.sandbox.place_skills({})
            _spare_boxes[box.sandbox.spec] = box.sandbox
        else:
            await box.sandbox.stop()


@pytest.fixture
async def box(take_box):
    return await take_box()
