"""The official client, and bare requests, for a server's /mcp."""

from contextlib import asynccontextmanager

from tests.rigs.packages import skill_zip

PROTOCOL = "2026-07-28"


@asynccontextmanager
async def connect(api, query="", *, extension=True, **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.extensions.skills.client import SkillsClientExtension

    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {api.key}"}, timeout=120, verify=False) as http:
        transport = streamable_http_client(f"{api.url}/mcp{query}", http_client=http)
        async with Client(transport, extensions=[SkillsClientExtension()] if extension else [], **options) as client:
            yield client


def skills_of(client):
    from mcp.extensions.skills.client import SkillsClientExtension

    return client.extension(SkillsClientExtension)


def request_for(method, **params):
    """The headers and the body of a request in the newest version of the protocol."""
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": PROTOCOL, "mcp-method": method}
    if name := params.get("name") or params.get("uri"):
        headers["mcp-name"] = name
    meta = {"io.modelcontextprotocol/protocolVersion": PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}


def send(api, method, *, query="", headers=None, **params):
    own_headers, body = request_for(method, **params)
    return api.http.post(f"{api.url}/mcp{query}", json=body, headers=own_headers | (headers or {}))


def call(api, tool, **arguments):
    return send(api, "tools/call", name=tool, arguments=arguments).json()["result"]


def text(result):
    return result["content"][0]["text"]


def failure(result):
    """The code of a call that failed, and otherwise None."""
    return result["_meta"]["skillyard/code"] if result["isError"] else None


def new_container(api):
    return call(api, "create_container")["_meta"]["skillyard/container_id"]


def publish(api, name="demo", files=None, **fields):
    return api.post("/skills", files={"files": ("skill.zip", skill_zip(name, files, **fields))})
