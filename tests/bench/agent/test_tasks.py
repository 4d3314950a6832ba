import pytest

from tests.bench.agent.attempts import attempt, publish_skills, states
from tests.bench.agent.tasks import GROUPS
from tests.rigs.model_server import shell


@pytest.mark.slow
@pytest.mark.parametrize("tasks", GROUPS.values(), ids=GROUPS)
def test_each_task_is_solved_by_its_solution_and_not_by_doing_nothing(api, model_server, tasks):
    publish_skills(api)
    for task in tasks:
        working = model_server.script(shell(task.solution), lambda request: request.results[-1])
        assert (done := attempt(api, task, model=working.name)).solved, done
        assert not attempt(api, task, model=model_server.script("Done.").name).solved, task.name


def test_an_answer_must_state_the_value_itself():
    assert all(states(answer, 1326) for answer in ["1326", "It is 1,326.", "$1,326.00 in all"])
    assert not any(states(answer, 1326) for answer in ["11326", "1326.5", "0.1326", "1326 " * 200])
