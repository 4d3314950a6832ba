from concurrent.futures import ThreadPoolExecutor

import pytest

from skillyard import Client
from skillyard.client.errors import ConnectionFailed
from tests.rigs.evaluations import SUM, agent, finished, judge, publish_adder, start_evaluation, trials_of
from tests.rigs.model_server import Gate, stall


def stalls_once(answer, gate):
    return lambda request: answer(request) if gate.reached.is_set() else stall(gate) + answer(request)


@pytest.mark.slow
def test_an_evaluation_keeps_within_the_quotas_and_goes_on_after_a_stop(start_server, model_server):
    limits = {"project_max_containers": 1, "project_max_runs": 1, "project_max_evals": 1, "drain_seconds": 0.1}
    server, gate = start_server(**model_server.settings, **limits), Gate()
    api = server.project()
    publish_adder(api, cases=[SUM | {"assertions": ["The total is right."]}])
    model, grader = model_server.script(agent), model_server.script(stalls_once(judge, gate))
    path = start_evaluation(api, model=model.name, judge_model=grader.name, trials=2, baseline=1)
    assert gate.reached.wait(60)
    refused = api.http.post("/skills/adder/versions/1/evals", json={"model": model.name})
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "too_many_evals")

    with Client(base_url=api.url, api_key=api.key, max_retries=0) as client, ThreadPoolExecutor() as pool:
        (started,) = client.evals.list("adder")
        server.stop()
        with pytest.raises(ConnectionFailed):
            client.evals.wait(started, max_outage=0)
        waiting = pool.submit(client.evals.wait, started)
        server.start()
        assert waiting.result().status == "completed"
    done = finished(api, path)
    assert [trial["status"] for trial in trials_of(done)] == ["passed"] * 4
    assert (len(model.requests), len(api.get("/sessions")["data"]), api.get("/containers")["data"]) == (8, 4, [])

    box = api.post("/containers", {"name": "the only one"})
    done = finished(api, start_evaluation(api, model=model.name))
    assert (done["status"], done["error"]["code"]) == ("failed", "container_quota_exceeded")
    api.delete(f"/containers/{box['id']}")

    gate = Gate()
    path = start_evaluation(api, model=model_server.script(stalls_once(agent, gate)).name, judge_model=grader.name)
    assert gate.reached.wait(60)
    server.admin("keys", "revoke", done["created_by"])
    gate.opened.set()
    assert finished(server.project(api.project), path)["error"]["code"] == "invalid_api_key"
    server.admin("check")


@pytest.mark.services
def test_another_replica_cancels_an_evaluation_and_finishes_one_whose_replica_died(
    start_server, model_server, postgres
):
    shared = {"database_url": postgres.database(), "secret_key": "ab" * 32, "api_key": "sk-both"}
    shared |= {"run_lease_seconds": 2, "replica_lease_seconds": 2, "max_running_trials": 1, **model_server.settings}
    first = start_server(**shared)
    second = start_server(data_dir=first.data_dir, **shared)
    publish_adder(first.api)

    gate = Gate()
    path = start_evaluation(first.api, model=model_server.script(stall(gate)).name)
    assert gate.reached.wait(60)
    assert second.api.post(f"{path}/cancel")["status"] == "cancelled" and gate.abandoned.wait(60)
    second.api.delete(path)

    gate = Gate()
    path = start_evaluation(first.api, model=model_server.script(stalls_once(agent, gate)).name)
    assert gate.reached.wait(60)
    first.kill()
    done = finished(second.api, path)
    assert (done["verdict"], done["candidate"]["passed"], done["baseline"]["failed"]) == ("better", 3, 3)
    assert len(second.api.get("/sessions")["data"]) == 6

    second.api.delete(f"/sessions/{trials_of(done)[0]['session_id']}")
    assert trials_of(second.api.get(path))[0]["grades"][0]["evidence"] is None
