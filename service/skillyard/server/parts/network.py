from skillyard.projects.cipher import Cipher
from skillyard.projects.secrets import Secrets
from skillyard.server.assembly import Parts
from skillyard.workspaces.network.network import Network
from skillyard.workspaces.network.settings import EgressSettings


async def assemble(parts: Parts) -> None:
    parts.add("network", Network(parts.settings[EgressSettings], parts.get(Cipher), parts.get(Secrets)))
