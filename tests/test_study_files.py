"""Study files and their plans; nothing is trained."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from own_data import write_study

from tipmi_cli.spec import Spec
from tipmi_cli.studies.estimates import estimate, pretrained
from tipmi_cli.studies.file import Slurm, read_study
from tipmi_cli.studies.plan import plan
from tipmi_cli.studies.slurm import arrays

EXAMPLES = Path(__file__).parents[1] / "examples"
DIGITS = "sources: [digits]\n"


def planned(name, only=()):
    file = EXAMPLES / "studies" / name
    return plan(*read_study(file, only), file, Path("work"))


def stages_of(trials):
    return [stage for trial in trials for stage in trial.stages]


def models_of(trials):
    return pretrained(estimate(stages_of(trial for trial in trials if trial.seed == 0), Path()).values())


PROTOCOLS = {"hearts-by-hospital.yaml": ("heart", 3 * 2), "skin-cross-validation.yaml": ("skin", 5)}


@pytest.mark.parametrize("file", PROTOCOLS)
def test_shipped_protocols_are_valid(tmp_path, file):
    (folder, count), columns = (
        PROTOCOLS[file],
        "age sex cp trestbps chol fbs restecg thalch exang oldpeak slope ca thal",
    )
    table = write_study(data := tmp_path / "data" / folder).assign(**dict.fromkeys(columns.split(), range(40)))
    table = table.rename(columns={"site": "hospital", "patient": "lesion", "finding": "diagnosis"})
    table.assign(disease=table["diagnosis"]).to_csv(data / f"{folder}.csv", index=False)
    path = (EXAMPLES / "studies" / file).copy_into(tmp_path)
    assert len(plan(*read_study(path), path, tmp_path / "work")) == count


@pytest.mark.parametrize("file", sorted({path.name for path in EXAMPLES.glob("studies/*.yaml")} - set(PROTOCOLS)))
def test_shipped_studies_are_valid(file):
    trials = planned(file)
    assert len({trial.seed for trial in trials}) == (3 if file == "digits.yaml" else 10)
    assert bool(models_of(trials)) == (file != "digits.yaml")


def test_figure_2_has_appendix_es_grids_and_rules():
    grids = {
        trial.source: {name: (len(runs), runs[0].rule) for name, runs in trial.runs.items()}
        for trial in planned("figure-2.yaml")
    }
    common = {"tipmi": (3, "auroc"), "mbm": (3, "mediator"), "l2": (3, "auroc"), "mcpm": (3, "auroc")}
    for source, scpm in (("waterbirds", 6), ("koa", 8), ("food", 8)):
        assert grids[source] == common | {"gdro": (3, "worst-group-accuracy"), "scpm": (scpm, "worst-group-accuracy")}
    food = planned("figure-2.yaml", ["food", "mbm"])
    expected = {"google-t5/t5-small", "google/bert_uncased_L-2_H-128_A-2", "meta-llama/Llama-2-7b-chat-hf"}
    assert set(models_of(food)) == expected


def test_teachers_are_planned_once_for_each_distinct_mediator():
    trials = [trial for trial in planned("paper.yaml", ["koa", "tipmi"]) if trial.seed == 0 and trial.stages]
    training = [trial.setting for trial in trials if "teach-default-0" in [stage.name for stage in trial.stages]]
    assert len(trials) == 7 and training == ["two-shortcuts", "leak-0.5", "leak-0.75", "leak-1.0"]


def test_job_arrays_are_in_dependency_order():
    stages, submitted = stages_of(planned("figure-11.yaml")), set()
    for array in arrays(stages):
        assert all(submitted.issuperset([*stage.needs, *stage.after]) for stage in array)
        submitted.update(array)
    assert submitted == set(stages)


@pytest.mark.parametrize(("text", "minutes"), [("90", 90), ("12:00:00", 720), ("2-00:00:30", 2881)])
def test_slurm_times(text, minutes):
    assert Slurm(time=text).time == minutes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods: [l2]", "sources: this key is needed"),
        (DIGITS, "nothing to run"),
        (DIGITS + "methods: [l2]\nseed: 3", "seed: there is no such key"),
        (DIGITS + "methods: [l2]\nseeds: [1, 1]", "given twice"),
        (DIGITS + "methods: [l2]\nslurm: {time: '4:00'}", "slurm.time"),
        (DIGITS + "methods: [l2]\nonly: {methods: l3}", "names l3"),
        (DIGITS + "methods: [../l2]", "methods.../l2"),
        (DIGITS + "methods: [erm]", "no such method"),
        (DIGITS + "methods: {l2: {rate: 1}}", "has no option rate"),
        (DIGITS + "methods: {l2: {alpha: 1}}", "--alpha is not a setting of l2"),
        (DIGITS + "methods: {l2: {lr: [1e-3, fast]}}", "--lr"),
        (DIGITS + "methods: {l2: {lr: []}}", "lr has no value"),
        (DIGITS + "methods: {l2: {epochs: 0}}", "--epochs cannot be '0'"),
        (DIGITS + "methods: {l2: {seed: 1}}", "--seed"),
        (DIGITS + "methods: {l2: {select: test}}", "select takes"),
        (DIGITS + "methods: [tipmi]\nteach: {lr: [1, slow]}", "--lr cannot be 'slow'"),
        (DIGITS + f"seeds: 1000\nmethods: {{l2: {{epochs: {list(range(1, 30))}}}}}", "29,000 runs"),
        ("sources: [mnist]\nmethods: [l2]", "mnist is none of"),
    ],
)
def test_mistakes_are_named_before_any_work(tipmi, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    error = tipmi("study", "bad.yaml", status=2).err
    assert message in error and "bad.yaml" in error and not (tmp_path / "tipmi-work").exists()


def test_options_may_be_spelt_as_users_type_them(tipmi, tmp_path):
    methods = "methods: {mine: {method: SCPM, Weight_Decay: 1e-3, --marginal: yes, pretrained: no, known: [v1, v2]}}"
    (tmp_path / "own.yaml").write_text(DIGITS + methods)
    expected = " --no-pretrained --weight-decay 0.001 --seed 0 --name mine --known v1,v2 --marginal\n"
    assert re.search(f"tipmi baseline scpm --work \\S+{expected}", tipmi("study", "own.yaml", "--dry-run").out)


def test_batch_scripts_parse_and_use_real_options(tipmi, tmp_path, monkeypatch):
    """The scripts run with stand-ins, which note each command line that would reach the program."""
    stand_ins = {
        "tipmi": 'echo "${*@Q}" >> commands',
        "torchrun": 'while [ "$1" != tipmi_cli ]; do shift || exit; done; shift; tipmi "$@"',
        "sbatch": 'env >> seen; while [[ $1 = --* ]]; do shift; done; SLURM_ARRAY_TASK_ID=0 bash "$@" && echo 1',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_CPUS_PER_TASK": "4", "SLURM_CONF": "kept"}
    for script, *arguments in (["pipeline.sh", "work", "digits", "--size", "16"], ["torchrun.sbatch", "mbm"]):
        subprocess.run(["bash", EXAMPLES / "slurm" / script, *arguments], cwd=tmp_path, env=environment, check=True)
    commands = [shlex.split(line) for line in (tmp_path / "commands").read_text().splitlines()]
    assert [command[0] for command in commands] == ["prepare", "teach", "distill", "baseline", "evaluate", "mbm"]
    monkeypatch.setattr(Spec, "execute", lambda spec: None)
    for command in commands:
        tipmi(*command)
    assert set(re.findall(r"^SLURM_\w+", (tmp_path / "seen").read_text(), re.MULTILINE)) == {"SLURM_CONF"}


def test_the_prepare_job_can_hold_the_papers_summarizer():
    assert int(re.search(r"--mem=(\d+)G", (EXAMPLES / "slurm/prepare.sbatch").read_text())[1]) > 7 * 4
