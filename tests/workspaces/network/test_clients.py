"""Real programs in the standard image, with no flag about proxies or certificates."""

import base64
import gzip
import hashlib
import io
import json
import random
import subprocess
import tarfile
import zipfile

import pytest

from tests.rigs.containers import Box
from tests.rigs.sites import allowlist

pytestmark = pytest.mark.services

VALUE = "tok-3d7a51e09c8b42f6"
LOGIN = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()


@pytest.fixture(scope="module", params=["bubblewrap", "docker"])
def box(request, start_module_server, all_sites, engine):
    image = request.getfixturevalue("tools_image" if request.param == "docker" else "tools_root")
    settings = {"runtime": request.param, "docker_url": engine.url, "images": {"default": str(image)}}
    server = start_module_server(**all_sites.settings, **settings, warm_containers=0)
    return Box.create(server.api, network_policy=allowlist("api.test", "other.test", API_KEY=VALUE))


@pytest.fixture(params=["https://me:$API_KEY@api.test", "https://other.test"], ids=["secret", "tunnel"])
def base(request):
    return request.param


def guarded(page):
    """On the domain with the secret, a page that asks for it."""

    def answer(visit):
        if visit.headers["Host"] == "api.test" and visit.headers["Authorization"] != LOGIN:
            return visit.reply(status=401, WWW_Authenticate='Basic realm="test"')
        return page(visit)

    return answer


def publish(sites, path, body, content_type="application/octet-stream"):
    sites.pages[path] = guarded(lambda visit: visit.reply(body, Content_Type=content_type))


def test_curl_sends_and_receives_large_bodies(box, sites, base):
    data = random.Random(6).randbytes(5 << 20)
    publish(sites, "/data", data)
    sites.pages["/hash"] = guarded(lambda visit: visit.reply(hashlib.sha256(visit.body).hexdigest()))
    assert box.run(f"curl -fsS {base}/data | curl -fsS -T - {base}/hash") == hashlib.sha256(data).hexdigest()


def test_curl_is_told_why_it_was_refused(box, sites):
    plain, secure = box.exec("curl -s http://a.files.test/", "curl -s https://a.files.test/")["output"]
    assert "a.files.test is not among the allowed domains" in plain["stdout"]
    assert "a.files.test is not among the allowed domains" in secure["stderr"]
    assert sites.seen == []


@pytest.mark.parametrize("origin", ["https://api.test", "https://other.test", "http://other.test"])
def test_urllib_and_requests(box, sites, origin):
    sites.serve("/hello", "hello")
    program = f"""
import os, requests, urllib.request as u
url, headers = "{origin}/hello", {{"X-Key": os.environ["API_KEY"]}}
print(u.urlopen(u.Request(url, headers=headers)).read().decode(), requests.get(url, headers=headers).text)
"""
    assert box.run(f"python3 -c '{program}'") == "hello hello\n"
    assert [seen.headers["X-Key"] == VALUE for seen in sites.seen] == ["api" in origin] * 2


def test_git_clones(box, sites, base, tmp_path):
    def git(*arguments, **options):
        who = ["-c", "user.name=test", "-c", "user.email=test@api.test"]
        return subprocess.run(
            ["git", *who, *arguments], cwd=tmp_path, check=True, capture_output=True, **options
        ).stdout

    def serve(visit):
        if visit.command == "GET":
            refs = git("upload-pack", "--stateless-rpc", "--advertise-refs", ".")
            kind, body = "advertisement", b"001e# service=git-upload-pack\n0000" + refs
        else:
            kind, body = "result", git("upload-pack", "--stateless-rpc", ".", input=visit.body)
        visit.reply(body, Content_Type=f"application/x-git-upload-pack-{kind}")

    (tmp_path / "README").write_text("cloned\n")
    git("init"), git("add", "README"), git("commit", "-m", "Begin")
    sites.pages["/repo.git/"] = guarded(serve)
    assert box.run(f"cd $(mktemp -d) && git clone -q {base}/repo.git && cat repo/README") == "cloned\n"


def test_pip_installs(box, sites, base):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("greeting.py", "print('installed')")
        archive.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        archive.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("greeting-1.0.dist-info/RECORD", "")
    name = "greeting-1.0-py3-none-any.whl"
    publish(sites, "/simple/greeting/", f'<!DOCTYPE html><a href="/{name}">{name}</a>', "text/html")
    publish(sites, f"/{name}", wheel.getvalue())
    install = f"pip install -q --target . --index-url {base}/simple greeting"
    assert box.run(f"cd $(mktemp -d) && {install} && python3 -m greeting") == "installed\n"
    assert f"/{name}" in [seen.target for seen in sites.seen]


def test_npm_installs(box, sites, base):
    host = base.rpartition("/")[2].rpartition("@")[2]
    manifest = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, text in {"package.json": json.dumps(manifest), "index.js": "console.log('installed')"}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    version = manifest | {"dist": {"tarball": f"https://{host}/greeting.tgz"}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    publish(sites, "/greeting", json.dumps(listing), "application/json")
    publish(sites, "/greeting.tgz", gzip.compress(packed.getvalue()))
    login = 'echo "//api.test/:_auth=$(printf me:$API_KEY | base64 -w0)" > .npmrc'
    install = f"npm install --registry https://{host} greeting > /dev/null"
    assert box.run(f"cd $(mktemp -d) && {login} && {install} && node node_modules/greeting") == "installed\n"
    assert "/greeting.tgz" in [seen.target for seen in sites.seen]


def test_a_pod_reaches_the_proxy_too(start_server, cluster, base_image, sites):
    settings = {
        "runtime": "kubernetes",
        "kubernetes_namespace": cluster.make_namespace("network"),
        "warm_containers": 0,
    }
    settings["images"] = {"default": cluster.load(base_image)}
    server = start_server(**sites.settings, **settings, env={"KUBECONFIG": str(cluster.kubeconfig)})
    box = Box.create(server.api, network_policy=allowlist("api.test", API_KEY=VALUE))
    publish(sites, "/hello", "hello")
    assert box.run("curl -fsS https://me:$API_KEY@api.test/hello") == "hello"
