import json

from tests.rigs.service import skillyard


def test_doctor_passes_a_working_machine_and_leaves_nothing(tmp_path):
    report = skillyard("doctor", env={"SKILLYARD_CONTAINER_PROCESSES": "99"}, cwd=tmp_path).stdout
    assert "This machine can isolate containers." in report
    assert "99, by " in report
    assert list(tmp_path.iterdir()) == []


def test_doctor_says_which_limits_are_weaker_without_cgroups(tmp_path):
    report = json.loads(skillyard("doctor", "--json", env={"SKILLYARD_CGROUPS": "false"}, cwd=tmp_path).stdout)
    warnings = {each["name"]: each["message"] for each in report["findings"] if each["status"] != "ok"}
    assert (report["isolates"], list(warnings)) == (True, ["memory", "cpus"])
    assert "Delegate=yes" in warnings["memory"]


def test_doctor_says_what_to_install(tmp_path):
    done = skillyard("doctor", env={"PATH": str(tmp_path)}, cwd=tmp_path, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    assert "Install the package `bubblewrap`" in done.stdout
