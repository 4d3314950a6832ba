from skillyard.client.types.base import Json, Notice, Record
from skillyard.client.types.containers import AttachedSkill
from skillyard.client.types.files import Artifact


class Usage(Record, kw_only=True):
    input_tokens: int
    output_tokens: int
    total_tokens: int


class ResponseError(Record, kw_only=True):
    code: str
    message: str


class IncompleteDetails(Record, kw_only=True):
    reason: str


class Response(Record, kw_only=True):
    """The items of `output` are OpenAI's, as JSON."""

    id: str
    created_at: int
    status: str
    model: str
    output: list[Json]
    error: ResponseError | None = None
    incomplete_details: IncompleteDetails | None = None
    usage: Usage | None = None
    metadata: dict[str, str] = {}
    session_id: str | None = None
    artifacts: list[Artifact] = []
    skills: list[AttachedSkill] = []
    warnings: list[Notice] = []

    @property
    def output_text(self) -> str:
        """The text of all of its messages."""
        messages = (item for item in self.output if item["type"] == "message")
        return "".join(part["text"] for item in messages for part in item["content"] if part["type"] == "output_text")
