import tomllib

import numpy as np
import pandas as pd
import pytest
from support import assert_mean

from sojourn import OptionModel, envs, experiments, options, planners
from sojourn.cli.commands import main
from sojourn.experiments.measures import values_of
from sojourn.experiments.running.sweep import full_settings, starting_file
from sojourn.experiments.studies._corruption import CORRUPTIONS, Timed
from sojourn.experiments.study import find_study, study_names

SHORT = {
    "four-rooms": {"steps": 3000, "samples": 20_000, "options": "standard"},
    "learners": {"steps": 2000},
    "model-learning": {"steps": 3000},
    "duration-error": {"gamma": 0.9, "size": 1.0},
}


def run(study, out=None, **settings):
    return experiments.run(study, out, workers=1, **settings)


@pytest.mark.parametrize("study", study_names())
@pytest.mark.parametrize("env", ["sojourn/Dosing-v0", "FrozenLake-v1"])
def test_every_study_takes_any_table(tmp_path, study, env):
    rows = run(study, tmp_path, env=env, seeds=1, **SHORT.get(study, {}))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert np.isfinite(rows["value"]).any()
    assert page.count("data:image/png") == len(list(tmp_path.glob("*.png"))) > 0
    assert "http://" not in page and "https://" not in page


@pytest.mark.parametrize("study", study_names())
def test_the_starting_file_holds_the_defaults(study):
    given = tomllib.loads(starting_file(study))
    found = find_study(given.pop("study"))
    assert full_settings(found, given) == full_settings(found, {})


def test_the_main_job(tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        main(
            [
                "run",
                "four-rooms",
                "--out",
                str(tmp_path),
                "--workers",
                "1",
                "--set",
                "seeds=8",
                "--set",
                "env_args.goal=[9,9]",
            ]
        )
    assert stop.value.code == 0
    assert "worth 0.06254 at best, and 0.02251" in capsys.readouterr().out
    rows = pd.read_csv(tmp_path / "results.csv")
    assert_mean(values_of(rows, "estimated", options="hallways"), 0.0225)
    assert_mean(values_of(rows, "learned", options="hallways", steps=500_000), 0.0225)


def test_the_four_values_for_mis_discounting():
    rows = run("duration-error", env="sojourn/FourRooms-v0", gamma=0.9, size=1.0, seeds=1)
    names = "discount once", "γ^E[k]", "shift", "scale"
    errors = [values_of(rows, "mis-discounting alone", corruption=name)[0] for name in names]
    assert values_of(rows, "exact value") + errors == pytest.approx(
        [0.288, 0.066, 0.078, 0.082], abs=5e-4
    )
    mistimed, total = (
        values_of(rows, f"policy {part}", corruption="shift")[0] for part in ("reward", "error")
    )
    assert mistimed / total == pytest.approx(1 / 3, abs=0.03)
    assert (np.abs(values_of(rows, "policy error")) <= values_of(rows, "policy bound")).all()


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_corruption_of_samples_approaches_that_of_the_law(name):
    env = envs.Monitoring(intervals=(1, 6))
    law, raw = (
        planners.joint_law(env.mdp, options.standard(env)[:-1], gamma) for gamma in (0.9, 1)
    )
    timed = Timed.of(law, raw.reward, 0.9)

    def summary(timed, rng):
        model = OptionModel.from_outcomes(CORRUPTIONS[name](timed, 2.0, rng), 0.9)
        return [model.reward[model.available].sum(), model.transition.sum()]

    rngs = map(np.random.default_rng, range(20))
    assert_mean([summary(timed.sample(500, rng), rng) for rng in rngs], summary(timed, None))


def test_the_ceiling_and_the_greedy_loss():
    rows = run("option-ceiling")
    found = [
        values_of(rows, name)[0] for name in ("ceiling", "interrupted", "best interrupted", "flat")
    ]
    assert found == pytest.approx([0.0225, 0.0305, 0.0311, 0.0625], abs=5e-5)
    rows = run("greedy-vs-optimal", env="sojourn/Dosing-v0", options="standard", gamma=0.95)
    assert values_of(rows, "loss").sum() == pytest.approx(
        (values_of(rows, "optimal") - values_of(rows, "greedy"))[0]
    )


def test_duration_error_changes_the_best_wait():
    rows = run("duration-error", env="sojourn/Monitoring-v0", gamma=0.9, size=1.0, seeds=1)
    assert values_of(rows, "regret", corruption="shift", data="exact")[0] > 0.1
    assert values_of(rows, "regret", corruption="cuts corrected", data="exact")[0] < 1e-7


def test_the_total_can_rise_as_the_continuation_falls():
    rows = run("duration-only")
    onward, total = (
        values_of(rows, name, option="none for 12 wk") for name in ("continuation", "total")
    )
    assert (np.diff(onward) < 0).all() and (np.diff(total) > 0).all()
