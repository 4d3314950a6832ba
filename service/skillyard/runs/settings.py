from typing import Annotated

from msgspec import Meta, Struct


class RunSettings(Struct, frozen=True, kw_only=True):
    """Runs and sessions"""

    store_default: Annotated[
        bool, Meta(description="Store a response whose request leaves `store` out, as OpenAI does.")
    ] = False
    max_steps: Annotated[
        int, Meta(gt=0, description="Model calls in one response, over all of its agents. Summaries are not counted.")
    ] = 500
    project_max_runs: Annotated[
        int, Meta(gt=0, description="Responses that one project can have running at once, over all replicas.")
    ] = 200
    run_lease_seconds: Annotated[
        float, Meta(ge=1, description="How long a replica can be silent before another takes its runs over.")
    ] = 10
    session_retention_seconds: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(description="Erase a stored session this long after its last change. Unset, it is kept until deleted."),
    ] = None
