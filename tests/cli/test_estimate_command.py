import pandas as pd
import pytest

from sojourn.cli.commands import main

AWKWARD = ["=1+1", "<script>x</script>", "$\\frac{$", "007"]


def sojourn(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture
def log(tmp_path):
    rows = [
        (state, option, "dead", 2, reward)
        for state in AWKWARD
        for option, reward in (("@go", 1), ("_stay", 0))
    ]
    pd.DataFrame(
        rows * 40, columns=["state", "Arm", "next_state", "duration", "end_reward"]
    ).to_csv(tmp_path / "log.csv", index=False)
    return (
        "estimate",
        tmp_path / "log.csv",
        "--gamma",
        0.5,
        "--column",
        "option=arm",
        "--out",
        tmp_path / "out",
    )


def test_a_log_becomes_a_choice_with_intervals(log, tmp_path, capsys):
    assert sojourn(*log, "--terminal", "dead", "--reward-range", 0, 1) == 0
    assert capsys.readouterr().out.count("causal claims") == 1
    values = pd.read_csv(tmp_path / "out/values.csv", dtype={"state": str})
    assert set(values["state"]) == {"'=1+1", *AWKWARD[1:]}
    best = values[values["best"]]
    assert set(best["option"]) == {"'@go"} and set(best["q"].round(12)) == {0.25}
    assert ((best["q_low"] < 0.25) & (best["q_high"] > 0.25)).all()
    assert len(pd.read_csv(tmp_path / "out/model.csv")) == 8
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert sojourn(*log, "--terminal", "dead", "--reward-range", 0, 1) == 0
    assert sojourn(*log, "--terminal", "dead") == 2
    assert "different run" in capsys.readouterr().err


def test_an_end_state_that_is_not_named_is_one_message(log, tmp_path, capsys):
    assert sojourn(*log) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "'dead'" in message and "--terminal" in message
    assert not (tmp_path / "out").exists()


def test_list(capsys):
    assert sojourn("list") == 0
    assert {"duration-error", "sojourn/Dosing-v0"} <= set(capsys.readouterr().out.split())
