"""Reads a skill's test cases: the Agent Skills guide's `evals/evals.json`, and its trigger queries. Pure."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from skillyard.errors import InvalidRequest
from skillyard.notices import Notice
from skillyard.skills import paths
from skillyard.skills.collector import File, Link, Member
from skillyard.text import decode

FOLDER = "evals"
CASE_FILES = (
    *("evals/evals.json", "evals/eval_queries.json", "evals/trigger-eval.json", "evals/trigger_eval.json"),
    "eval_queries.json",
)
MAX_CASES = 200
MAX_FILE_BYTES = 1 << 20
MAX_INPUT_FILES = 200

_MAX_WARNINGS = 20
_INPUT_FOLDERS = ("evals/files/", "evals/")

Name = Annotated[str, Meta(max_length=200)]
Text = Annotated[str, Meta(max_length=100_000)]
Line = Annotated[str, Meta(min_length=1, max_length=10_000, pattern=r"^[^\x00]*\Z")]
Assertions = Annotated[list[Line | dict[str, Any]], Meta(max_length=50)]


class WrittenCase(Struct, frozen=True, kw_only=True):
    """A test case, as `evals.json` has it."""

    id: int | Name | None = None
    name: Name | None = None
    prompt: Annotated[Text | None, Meta(description="The user's message.")] = None
    query: Annotated[Text | None, Meta(description="Another name for `prompt`.")] = None
    expected_output: Annotated[Text | None, Meta(description="What success looks like, for the judge.")] = None
    files: Annotated[
        Annotated[list[Line], Meta(max_length=MAX_INPUT_FILES)] | None,
        Meta(description="Files or folders of the candidate's package, to put in /mnt/data."),
    ] = None
    assertions: Annotated[Assertions | None, Meta(description="Statements that the judge grades.")] = None
    expectations: Annotated[Assertions | None, Meta(description="Another name for `assertions`.")] = None
    checks: Annotated[
        Annotated[list[Line], Meta(max_length=50)] | None,
        Meta(description="Shell commands that run in the finished container, and pass by exit code 0."),
    ] = None
    should_trigger: Annotated[bool | None, Meta(description="Whether the model should open the skill.")] = None


class Case(Struct, frozen=True, kw_only=True):
    """`files` has the path in the package of each input, by its name in /mnt/data."""

    id: int | str
    name: str | None
    prompt: str
    expected_output: str | None
    files: dict[str, str]
    assertions: list[str]
    checks: list[str]
    should_trigger: bool | None

    @property
    def only_triggers(self) -> bool:
        return not (self.assertions or self.checks)


class CaseFile(Struct, frozen=True):
    """`field` holds the cases. It is empty for a file that is a bare list."""

    field: str
    cases: list[WrittenCase]
    warnings: list[Notice]


def check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise _invalid(f"{path}: it is over the limit of 1 MiB. Move long inputs to files of their own.")


def parse(path: str, content: bytes) -> CaseFile:
    document = _load_json(path, decode(content).text)
    field, listed = "", document
    if isinstance(document, dict):
        field = "queries" if "queries" in document and "evals" not in document else "evals"
        listed = document.get(field)
    if not isinstance(listed, list):
        raise _invalid(
            f"{path}: `{field or 'evals'}` must be a list of cases, and is {'not one' if listed else 'missing'}."
        )
    try:
        written = msgspec.convert(listed, list[WrittenCase])
    except msgspec.ValidationError as error:
        reason, _, where = str(error).rpartition(" - at `$")
        raise _invalid(f"{path}: `{field}{where} is not valid. {reason}.") from None
    unknown = sorted({name for case in listed for name in case} - set(WrittenCase.__struct_fields__))
    warnings = [
        Notice(code="unknown_field", path=path, message=f"Ignored: the cases' field `{paths.printable(name)}`.")
        for name in unknown[:_MAX_WARNINGS]
    ]
    return CaseFile(field, written, warnings)


class CaseReader:
    """Reads cases against one package, given as its files' sizes and its links by path."""

    def __init__(self, sizes: Mapping[str, int], links: Mapping[str, str], read: Callable[[str], bytes]) -> None:
        self.warnings: list[Notice] = []
        self._sizes = sizes
        self._links = links
        self._read = read

    def from_package(self) -> list[Case]:
        cases: list[Case] = []
        for path in CASE_FILES:
            if (real := self.resolve(path)) in self._sizes:
                check_size(path, self._sizes[real])
                file = parse(path, self._read(real))
                cases += self._cases(file.cases, f"{path}: ", file.field, len(cases))
                self.warnings += file.warnings
        return cases

    def from_request(self, written: Sequence[WrittenCase]) -> list[Case]:
        return self._cases(written, "", "evals", 0)

    def hidden(self) -> set[str]:
        """What the agent under test must not see: the cases and their folder, and the targets of links among them."""
        inner = [path for path in self._links if path.startswith(f"{FOLDER}/") and path.endswith(".json")]
        return {FOLDER, *CASE_FILES, *map(self.resolve, (FOLDER, *CASE_FILES, *inner))} - {""}

    def resolve(self, path: str) -> str:
        """With links followed. Empty if the path leaves the package."""
        with suppress(InvalidRequest, KeyError):
            return paths.follow(paths.normalize(path) or "", self._links)
        return ""

    def below(self, folder: str) -> dict[str, str]:
        """The real path of each file in a folder, by its path inside that folder."""
        prefix = f"{self.resolve(folder)}/"
        inside = (path for path in (*self._sizes, *self._links) if path.startswith(prefix))
        return {path.removeprefix(prefix): real for path in inside if (real := self.resolve(path)) in self._sizes}

    def _cases(self, written: Sequence[WrittenCase], source: str, field: str, before: int) -> list[Case]:
        if before + len(written) > MAX_CASES:
            raise _invalid(f"{source}There are {before + len(written):,} cases, and the limit is {MAX_CASES}.")
        return [self._case(one, f"{source}`{field}[{at}]", before + at + 1) for at, one in enumerate(written)]

    def _case(self, written: WrittenCase, where: str, number: int) -> Case:
        prompt, expected = written.prompt or written.query or "", (written.expected_output or "").strip()
        if not prompt.strip():
            raise _invalid(f"{where}.prompt` is missing or empty.")
        assertions = [_statement(one) for one in (*(written.assertions or ()), *(written.expectations or ()))]
        if not (assertions or written.checks) and written.should_trigger is None:
            if not expected:
                raise _invalid(
                    f"{where}` has nothing to grade. Give it `checks`, `assertions`, `expected_output` or "
                    "`should_trigger`."
                )
            assertions = [expected]
        return Case(
            id=number if written.id is None else written.id,
            name=written.name,
            prompt=prompt,
            expected_output=expected or None,
            files=self._inputs(written.files or (), where),
            assertions=assertions,
            checks=written.checks or [],
            should_trigger=written.should_trigger,
        )

    def _inputs(self, named: Collection[str], where: str) -> dict[str, str]:
        inputs: dict[str, str] = {}
        for at, given in enumerate(named):
            problem = f"{where}.files[{at}]` names {paths.printable(given)}"
            if not (found := self._find(given)):
                raise _invalid(f"{problem}, which the skill does not have.")
            if not set(found.values()).isdisjoint(map(self.resolve, CASE_FILES)):
                raise _invalid(f"{problem}, which would show the cases to the agent under test.")
            if any(inputs.get(name, real) != real for name, real in found.items()):
                raise _invalid(f"{problem}, which would take the place of another input in /mnt/data.")
            inputs |= found
            if len(inputs) > MAX_INPUT_FILES:
                raise _invalid(f"{problem}, which makes more than the limit of {MAX_INPUT_FILES} input files.")
        return inputs

    def _find(self, given: str) -> dict[str, str]:
        """The guide's paths start at the skill's folder. Many authors start at `evals/` or `evals/files/`."""
        for start in ("", *_INPUT_FOLDERS) if self.resolve(given) else ():
            path = paths.normalize(start + given) or ""
            if (real := self.resolve(path)) in self._sizes:
                return {_input_name(path): real}
            if inside := self.below(path):
                return {_input_name(f"{path}/{name}"): real for name, real in inside.items()}
        return {}


def review_cases(members: Mapping[str, Member]) -> Iterator[Notice]:
    """A fault in the cases is only a warning at an upload, since the skill itself works without them."""
    files = {path: member.content for path, member in members.items() if isinstance(member, File)}
    links = {path: member.target for path, member in members.items() if isinstance(member, Link)}
    try:
        CaseReader({path: len(content) for path, content in files.items()}, links, files.__getitem__).from_package()
    except InvalidRequest as error:
        path, _, fault = error.message.partition(": ")
        yield Notice(code="invalid_evals", path=path, message=f"{fault} These cases cannot be evaluated.")


def _load_json(path: str, text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise _invalid(f"{path}: one object has the field `{paths.printable(name)}` twice. Remove one.")
        return found

    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
        msgspec.json.encode(document)  # Refuses half of a surrogate pair, which `json` lets through.
    except json.JSONDecodeError as error:
        raise _invalid(f"{path}: line {error.lineno}, column {error.colno} is not valid JSON. {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{path}: it cannot be read as JSON: {paths.printable(str(error))}.") from None
    return document


def _statement(written: str | dict[str, Any]) -> str:
    """An object with no sentence in it, such as {"type": "contains", "value": "Total"}, is graded as it stands."""
    if isinstance(written, str):
        return written
    texts = (written.get(name) for name in ("text", "description"))
    return next((text for text in texts if isinstance(text, str) and text), json.dumps(written, ensure_ascii=False))


def _input_name(path: str) -> str:
    return next((path.removeprefix(start) for start in _INPUT_FOLDERS if path.startswith(start)), path)


def _invalid(message: str) -> InvalidRequest:
    """For a file, the message starts with its path and a colon."""
    return InvalidRequest(message, code="invalid_evals", param="evals")
