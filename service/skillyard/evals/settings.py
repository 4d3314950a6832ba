from typing import Annotated

from msgspec import Meta, Struct


class EvalSettings(Struct, frozen=True, kw_only=True):
    """Evaluations"""

    max_running_trials: Annotated[
        int, Meta(gt=0, description="Trials that one replica runs at once, over all evaluations.")
    ] = 4
    project_max_evals: Annotated[
        int, Meta(gt=0, description="Evaluations that one project can have running at once, over all replicas.")
    ] = 10
    trial_max_tool_calls: Annotated[
        int, Meta(gt=0, description="Tool calls after which the agent in a trial, or its judge, must answer.")
    ] = 50
