"""The shared server's image has neither Pillow nor pypdfium2, unless this machine's own Python has them."""

import base64
import io
import json
import random
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution

import msgspec
import pytest
from PIL import Image

from skillyard.journal.events import Event
from skillyard.runs.tools.shell_functions.programs import view_file
from skillyard.sessions.events import Fact
from skillyard.sessions.history import prompts
from tests.rigs.model_server import APIS, call, shell
from tests.rigs.responses import hosted, kinds, respond

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R 4 0 R]/Count 2>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]>> endobj
4 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 800 600]/Contents 5 0 R
/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
5 0 obj <</Length 41>> stream
BT /F1 40 Tf 50 300 Td (Total: 42) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
%%EOF
"""


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


RED = encoded(Image.new("RGB", (40, 30), "red"))


def holding(api, name, content):
    return [hosted(file_ids=[api.openai.files.create(file=(name, content), purpose="user_data").id])]


def view(path, **more):
    return call("view", {"path": path, **more})


def images_in(request):
    found = (re.search(r'(?:base64,|"data": ")([^"]+)', e.text)[1] for e in request.entries if e.kind == "image")
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


# The program


@pytest.fixture
def render(tmp_path, monkeypatch, capsys):
    """Runs `view-file` in this process. Returns what it printed, and the image that it made."""

    def run(content, *options, without=()):
        (tmp_path / "file").write_bytes(content)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["", str(tmp_path / "file"), "--folder", str(tmp_path / "views"), *options])
            for module in without:
                patch.setitem(sys.modules, module, None)
            try:
                view_file.main()
            except SystemExit as refusal:
                return refusal.code, None
        printed = capsys.readouterr().out
        path = re.search(r"Rendered as (.*)", printed)
        return printed, path and Image.open(path[1])

    return run


def test_a_photograph_is_turned_upright_and_fits_both_limits(render):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encoded(Image.frombytes("RGB", (600, 300), random.Random(1).randbytes(540_000)), "JPEG", exif=exif)

    assert render(photo, "--max-side", "200")[1].size == (100, 200)
    small = render(photo, "--max-bytes", "8000")[1]
    assert small.format == "JPEG" and len(small.fp.read()) < 8000


def test_transparency_is_white_and_sixteen_bits_are_scaled(render):
    deep = Image.new("I;16", (2, 1), 30000)
    deep.putpixel((1, 0), 60000)

    assert render(encoded(Image.new("RGBA", (4, 4))))[1].getpixel((0, 0)) == (255, 255, 255)
    assert render(encoded(deep))[1].getpixel((0, 0)) == (127, 127, 127)


def test_a_pdf_page_comes_with_its_text(render):
    printed, image = render(PDF, "--page", "2", "--max-side", "400")
    assert "page 2 of 2" in printed and "Total: 42" in printed and image.size == (400, 300)
    printed, image = render(PDF, "--text")
    assert "no text layer" in printed and "cannot see" in printed and image is None


@pytest.mark.parametrize(
    ("content", "options", "without", "told"),
    [
        (PDF, ["--page", "3"], [], "from 1 to 2"),
        (PDF[:30], [], [], "cannot be shown"),
        (b"PK\0\0", [], [], "Convert it to PNG or PDF"),
        (b"a,b\n", [], [], "text.a,b"),
        (PDF, [], ["pypdfium2", "pypdf"], "needs the Python package pypdfium2"),
        (PDF, ["--page", "2"], ["PIL.Image"], "missing: pillow.*Total: 42"),
        (RED, ["--max-side", "10"], ["PIL.Image"], "scaling it needs the Python package pillow"),
        (RED[:-20], [], ["PIL.Image"], "cut off"),
    ],
    ids=range(8),
)
def test_what_cannot_be_shown_is_explained(render, content, options, without, told):
    printed, image = render(content, *options, without=without)
    assert re.search(told, printed, re.DOTALL) and image is None


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_without_pillow_a_small_image_is_passed_on(render, kind):
    printed, image = render(encoded(Image.new("RGB", (40, 30)), kind), without=["PIL.Image"])
    assert "40x30" in printed and image.format == kind


# In a run


@pytest.mark.parametrize("protocol", APIS)
def test_the_model_sees_the_image_and_the_client_sees_a_command(api, model_server, protocol):
    script = model_server.script(view("sandbox:/mnt/data/my logo.png") + view("absent.png"), "Red.", api=protocol)
    response = respond(api, script, tools=holding(api, "my logo.png", RED))

    (image,) = images_in(script.requests[1])
    assert image.getpixel((0, 0)) == (255, 0, 0) and "There is no file" in script.requests[1].results[1]
    assert response.output[0].action.commands == ["view-file '/mnt/data/my logo.png'"]
    assert (kinds(response)[2], response.artifacts) == ("shell_call_output", [])


def test_a_model_that_proves_blind_goes_on_and_is_told(api, model_server):
    script = model_server.script(view("a.png"), view("a.png"), "Unknown.", "Hello.", provider="generic", vision=False)
    response = respond(api, script, tools=holding(api, "a.png", RED))
    respond(api, script)

    assert (response.output_text, len(script.refused)) == ("Unknown.", 1)
    assert "40x30" in script.requests[2].results[1] and "You cannot see images." in script.requests[2].results[1]
    assert script.requests[3].tools == ["shell"]


def test_old_images_leave_the_context_and_the_log_says_so(api, model_server):
    script = model_server.script(*[view("a.png"), shell("view-file a.png")] * 3, "Red.", window=32000)
    response = respond(api, script, tools=holding(api, "a.png", RED), include=["events"])

    shown = [len(images_in(request)) for request in script.requests]
    assert shown == [0, 1, 2, 3, 4, 5, 2] and script.requests[-1].text.count("no longer shown") == 4
    log = msgspec.json.decode(json.dumps(response.events), type=list[Event])
    assert [msgspec.json.encode(sent).count(b"data:image/") for _, sent in prompts(map(Fact.of, log))] == shown


@pytest.mark.slow
def test_a_pdf_is_rendered_inside_the_container(start_server, model_server, tmp_path):
    if subprocess.check_output(["/usr/bin/python3", "-V"], text=True).split(".")[1] != str(sys.version_info.minor):
        pytest.fail("This test lends its own packages to the system's Python, which must be of the same version.")
    packages = tmp_path / "images/sha256/0"
    for file in (
        file for name in ("pillow", "pypdfium2") for file in distribution(name).files if ".." not in file.parts
    ):
        (packages / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.locate(), packages / file)
    record = {"name": "default", "digest": "sha256:0", "kind": "packages", "sources": ["pillow", "pypdfium2"]}
    (tmp_path / "images/default.json").write_text(json.dumps(record))
    api = start_server(data_dir=tmp_path, **model_server.settings).api

    seeing = model_server.script(view("a.pdf", page=2), "42.", provider="openai")
    blind = model_server.script(view("a.pdf", page=2), "42.", provider="generic", vision=False)
    for script in (seeing, blind):
        respond(api, script, tools=holding(api, "a.pdf", PDF))
        assert "Total: 42" in script.requests[1].results[0]
    assert images_in(seeing.requests[1])[0].size == (2048, 1536)
    assert re.search("Python modules include.* PIL,.* pypdfium2", json.dumps(seeing.requests[0].body["tools"]))
