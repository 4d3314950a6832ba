import msgspec
import pytest

from skillyard.console.messages import plain_message
from skillyard.errors import InvalidRequest
from skillyard.evals.records import EvalRequest
from skillyard.runs.wire.parse import read
from skillyard.runs.wire.request import ResponseRequest
from skillyard.sizes import format_size


def test_a_field_is_named_in_words_and_not_by_its_path():
    policy = {"type": "allowlist", "allowed_domains": ["a.test"] * 5000}
    tool = {"type": "shell", "environment": {"type": "container_auto", "network_policy": policy}}
    with pytest.raises(InvalidRequest) as refusal:
        read(msgspec.json.encode({"input": "Go.", "tools": [tool]}), ResponseRequest)
    assert plain_message(refusal.value).startswith("Allowed domains: Expected at most ")

    with pytest.raises(msgspec.ValidationError) as invalid:
        msgspec.convert({"trials": 0}, EvalRequest)
    error = InvalidRequest(f"{invalid.value}.", code="invalid_request")
    assert plain_message(error) == "Trials: Expected a whole number of at least 1."


def test_a_path_in_the_users_own_file_is_kept():
    message = "evals/evals.json: `evals[0].prompt` is missing or empty."
    assert plain_message(InvalidRequest(message, code="invalid_evals")) == message


def test_sizes_are_in_the_largest_unit_that_fits():
    sizes = [format_size(count) for count in (1, 1023, 1536, 50 << 20, 1 << 30)]
    assert sizes == ["1 byte", "1023 bytes", "1.5 KiB", "50 MiB", "1 GiB"]
