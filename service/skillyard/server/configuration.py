"""Reads settings from flags, then `SKILLYARD_*` variables, then `skillyard.toml`.

Each package declares its own section as a struct. Their fields share one flat namespace.
"""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from skillyard.choices import list_choices
from skillyard.errors import InvalidRequest
from skillyard.evals.settings import EvalSettings
from skillyard.files.settings import FileSettings
from skillyard.models.settings import ModelSettings
from skillyard.portability.settings import ArchiveSettings
from skillyard.projects.secret_settings import SecretSettings
from skillyard.projects.settings import ProjectSettings
from skillyard.runs.settings import RunSettings
from skillyard.runs.tools.mcp.settings import McpSettings
from skillyard.runs.tools.search.settings import SearchSettings
from skillyard.runs.tools.subagents.settings import SubagentSettings
from skillyard.server.runtime_settings import RuntimeSettings
from skillyard.server.settings import ServerSettings
from skillyard.sizes import format_size
from skillyard.skills.settings import SkillSettings
from skillyard.storage.settings import StorageSettings
from skillyard.tables.settings import TableSettings
from skillyard.text import decode_strictly
from skillyard.webhooks.settings import WebhookSettings
from skillyard.workspaces.builds.settings import BuildSettings
from skillyard.workspaces.images.settings import DockerSettings, ImageSettings, KubernetesSettings
from skillyard.workspaces.network.settings import EgressSettings
from skillyard.workspaces.settings import WorkspaceSettings

S = TypeVar("S", bound=Struct)

PREFIX = "SKILLYARD_"
DEFAULT_FILE = Path("skillyard.toml")
MAX_FILE_BYTES = 1 << 20
# These tell the command line where to look, and configure no server.
_NOT_SETTINGS = {"SKILLYARD_URL", "SKILLYARD_CONFIG"}


SECTIONS: tuple[type[Struct], ...] = (
    ServerSettings,
    StorageSettings,
    ProjectSettings,
    SecretSettings,
    ModelSettings,
    RunSettings,
    SubagentSettings,
    SearchSettings,
    McpSettings,
    ArchiveSettings,
    SkillSettings,
    EvalSettings,
    BuildSettings,
    FileSettings,
    WorkspaceSettings,
    RuntimeSettings,
    ImageSettings,
    DockerSettings,
    KubernetesSettings,
    TableSettings,
    EgressSettings,
    WebhookSettings,
)


class Configuration:
    def __init__(self, values: Mapping[type[Struct], Struct], file: Path | None) -> None:
        self.file = file
        self._values = values

    def __getitem__(self, section: type[S]) -> S:
        value = self._values[section]
        assert isinstance(value, section)
        return value


def load(
    flags: Mapping[str, object] = {}, environ: Mapping[str, str] = os.environ, file: Path | None = None
) -> Configuration:
    """A value that is None or empty is not set. Every fault is reported at once."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    known = {field.name: field for section in SECTIONS for field in fields(section)}
    values: dict[str, object] = {}
    faults = []
    for where, name, value in _sources(flags, environ, file):
        if value in (None, ""):
            continue
        if name not in known:
            spelled = [PREFIX + other.upper() for other in known] if where.startswith(PREFIX) else list(known)
            close = difflib.get_close_matches(where.rpartition(": ")[2], spelled, n=1, cutoff=0.8)
            faults.append(f"{where} is not a setting." + "".join(f" Did you mean {other}?" for other in close))
            continue
        try:
            values[name] = _convert(value, known[name])
        except (ValueError, msgspec.MsgspecError) as error:
            faults.append(f"{where}: {error}.{list_choices(str(error), known[name].type)}")
    built = {}
    for section in SECTIONS:
        try:
            built[section] = section(**{name: values[name] for name in section.__struct_fields__ if name in values})
        except ValueError as error:
            faults.append(f"{error}")
    if faults:
        raise InvalidRequest("\n".join(faults), code="invalid_setting")
    return Configuration(built, file)


def _sources(
    flags: Mapping[str, object], environ: Mapping[str, str], file: Path | None
) -> Iterator[tuple[str, str, object]]:
    """Where each value was given, its setting's name and the value, from the lowest precedence to the highest."""
    if file is not None:
        for name, value in _read_file(file).items():
            yield f"{file}: {name}", name, value
    for variable, text in sorted(environ.items()):
        if variable.startswith(PREFIX) and variable not in _NOT_SETTINGS:
            yield variable, variable.removeprefix(PREFIX).lower(), text
    for name, value in flags.items():
        yield "--" + name.replace("_", "-"), name, value


def _read_file(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as handle:
            content = handle.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {format_size(MAX_FILE_BYTES)}")
        text = decode_strictly(content)
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeError as error:
        raise InvalidRequest(f"{file} is not UTF-8. Save it as UTF-8.", code="invalid_setting") from error
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"{file} cannot be read: {error}.", code="invalid_setting") from error


def _convert(value: object, field: FieldInfo) -> object:
    def convert(value: object) -> object:
        return msgspec.convert(value, field.type, strict=False, dec_hook=_path)

    try:
        return convert(value)
    except msgspec.ValidationError as error:
        if not isinstance(value, str) or not any(kind in str(error) for kind in ("`array", "`object")):
            raise
    try:
        return convert(msgspec.json.decode(value))
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        raise ValueError('Lists and maps are written as JSON, such as ["a", "b"]') from None


def _path(kind: type, value: object) -> Path:
    if kind is not Path or not isinstance(value, str):
        raise TypeError("Expected a path")
    return Path(value).expanduser()
