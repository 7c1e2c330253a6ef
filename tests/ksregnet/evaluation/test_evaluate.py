import csv
import json
import re

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ksregnet.cli import app
from ksregnet.evaluation import charts, folder, models
from ksregnet.evaluation.scoring import Scorer
from ksregnet_core.errors import InputError
from tests.support.sliding_cines import SPACING, sliding, write_pairs

LABEL = "=1+1 <b>$Läsion, links$"


@pytest.fixture(autouse=True)
def same_threads(monkeypatch):
    monkeypatch.setattr("pipelines.threads.use_threads", lambda wanted: 1)


@pytest.fixture
def no_charts(monkeypatch):
    for name in ("overview", "bland_altman"):
        monkeypatch.setattr(charts, name, lambda comparison: b"")


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "SECRET.npz", 2, 1)


def evaluate(*words):
    return CliRunner().invoke(app, ["evaluate", *map(str, words)], catch_exceptions=False)


def rows(path, **wanted):
    with path.open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def scores(out):
    return [{name: row[name] for name in row if not name.endswith("_ms")} for row in rows(out / "frames.csv")]


def test_a_method_beside_no_tracking_with_tests_by_subject_and_no_names(tmp_path):
    data, out = write_pairs(tmp_path / "SECRET.npz"), tmp_path / "out"
    output = evaluate(data, "--method", f"{LABEL}:iterated", "--coils", 2, "--out", out).output
    assert "6 subjects, 12 cases" in output and re.search(r"no tracking +0\.\d+ +[\d.]+ +7\.81 ", output)
    still, tracked = (rows(out / "summary.csv", measure="centre_error_mm")[index] for index in (0, -1))
    assert float(still["mean"]) == pytest.approx(np.hypot(6, 5), abs=1e-4) and float(tracked["mean"]) < 1
    assert (tracked["label"], tracked["frames"], tracked["subjects"]) == (f"'{LABEL}", "12", "6")
    (test,) = rows(out / "tests.csv", measure="dice")
    assert (test["against"], test["paired_by"], test["pairs"], float(test["p"])) == (
        "no tracking",
        "subject",
        "6",
        2 / 64,
    )
    texts = {path.name: path.read_text("utf-8") for path in out.iterdir()}
    assert sorted(texts) == ["evaluation.json", "frames.csv", "report.html", "summary.csv", "tests.csv"]
    assert not any(word in text for text in texts.values() for word in ("SECRET", str(tmp_path)))
    assert all(row["format"] == "ksregnet-evaluation-1" for path in out.glob("*.csv") for row in rows(path))
    page = texts["report.html"]
    assert "=1+1 &lt;b&gt;$Läsion, links$" in page and LABEL not in page
    assert re.findall(r'src="([^,]*)', page) == ["data:image/svg+xml;base64"] * 2


def test_an_interrupted_run_goes_on_to_the_same_scores(tmp_path, pairs, monkeypatch, no_charts):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    evaluate(pairs, "--study", "spokes=5,9", "--out", whole)
    tracked, calls = Scorer.tracked, []

    def interrupted(*arguments):
        calls.append(arguments[-1].spokes)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return tracked(*arguments)

    monkeypatch.setattr(Scorer, "tracked", interrupted)
    assert evaluate(pairs, "--study", "spokes=5,9", "--out", cut).exit_code == 130
    (cut / "frames.csv").write_bytes((cut / "frames.csv").read_bytes()[:-9])  # as a power cut leaves it
    evaluate(pairs, "--study", "spokes=5,9", "--out", cut)
    assert calls == [5, 9, 5, 9, 5, 9] and scores(cut) == scores(whole)


def test_results_are_replaced_or_added_to_only_when_asked(tmp_path, pairs, no_charts):
    out = tmp_path / "out"
    evaluate(pairs, "--out", out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    other = write_pairs(tmp_path / "other.npz", 3, 1)
    refused = {"finished": [pairs], "`snr`": [pairs, "--add", "--snr", 9], "`data_sha256`": [other, "--add"]}
    for words, arguments in (refused | {"`iterated`": [pairs, "--add", "--method", "iterated:flow"]}).items():
        with pytest.raises(InputError, match=words):
            evaluate(*arguments, "--out", out)
    with folder.held(out), pytest.raises(InputError, match="another evaluation"):
        evaluate(pairs, "--overwrite", "--out", out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    evaluate(pairs, "--add", "--method", "flow", "--out", out)
    assert (out / "frames.csv").read_bytes().startswith(before[out / "frames.csv"])
    assert [row["against"] for row in rows(out / "tests.csv", label="flow", measure="dice")] == [
        "no tracking",
        "iterated",
    ]
    evaluate(pairs, "--overwrite", "--spokes", 5, "--out", out)
    assert list(json.loads((out / "evaluation.json").read_text())["methods"]) == ["iterated"]
    assert {row["spokes"] for row in rows(out / "frames.csv")} == {"", "5"}


def test_a_cine_is_streamed_through_the_studies_that_need_no_training(tmp_path, monkeypatch):
    images, masks = sliding(0)
    liver, out = tmp_path / "liver.npz", tmp_path / "out"
    np.savez(liver, images=images, spacing_mm=SPACING, mask=masks[0], shift_px=[[0, 0], [np.nan, 0], [3, -2]])
    monkeypatch.setattr(charts, "bland_altman", lambda comparison: b"")
    evaluate(liver, "--study", "undersampling=1,25", "--study", "prior=0,80", "--out", out)
    found = rows(out / "frames.csv", method="iterated")
    assert [(row["frame"], bool(row["centre_error_mm"])) for row in found] == [("1", False), ("2", True)] * 4
    assert [row["spokes"] for row in found[1::2]] == ["76", "3", "13", "13"]
    assert len({row["centre_error_mm"] for row in found[1::2]}) == 4 and float(found[1]["centre_error_mm"]) < 1
    tests = rows(out / "tests.csv", study="prior", level="80", measure="ssim", paired_by="frame")
    assert [(row["against"], row["against_level"]) for row in tests] == [("no tracking", ""), ("iterated", "0")]


@pytest.fixture
def trained(monkeypatch, no_charts):
    """The recipe and the subjects of each training."""
    made, course_for = [], models.course_for
    monkeypatch.setattr("ksregnet.training.paper.course.MATRICES", (48,))

    def noted(recipe, cines, device):
        made.append((recipe, [cine.subject for cine in cines]))
        return course_for(recipe, cines, torch.device("cpu"))

    monkeypatch.setattr(models, "course_for", noted)
    return made


def test_each_fold_is_scored_by_a_model_that_never_saw_it(tmp_path, trained, monkeypatch):
    data, out, used, tracked = write_pairs(tmp_path / "pairs.npz", 3, 1), tmp_path / "out", [], Scorer.tracked
    np.savez(tmp_path / "cine_secret_1", images=sliding(9)[0], spacing_mm=SPACING)  # the second subject again
    monkeypatch.setattr(Scorer, "tracked", lambda *given: used.append(given[2]) or tracked(*given))
    words = (data, "--method", "paper", "--folds", 2, "--train", tmp_path / "cine_secret_1.npz", "--steps", 1)
    assert "they are scored: 1 subject" in evaluate(*words, "--out", out).output
    assert [subjects for _, subjects in trained] == [["SECRET-01"], ["SECRET-00", "SECRET-02"]]
    assert [row["fold"] for row in rows(out / "frames.csv", method="paper")] == ["1", "2", "1"]
    assert used[0] == used[2] != used[1] and not any(b"SECRET" in path.read_bytes() for path in used)
    evaluate(*words, "--every", 3, "--models", out / "models", "--out", tmp_path / "again")
    assert len(trained) == 2 and used[3] == used[0]


def test_the_studies_that_train(tmp_path, pairs, trained):
    out, studies = tmp_path / "out", ("--study", "transfer=5,13", "--study", "phase-maps=1,20")
    np.savez(tmp_path / "other", images=sliding(9)[0], spacing_mm=SPACING)
    methods, training = ("--method", "paper", "--method", "iterated"), ("--train", tmp_path / "other.npz", "--steps", 1)
    evaluate(pairs, *methods, *studies, *training, "--every", 2, "--out", out)
    assert [(r.spokes, r.phase_maps) for r, _ in trained] == [((5,), None), ((13,), None), (None, 1), (None, 20)]
    found = [(row["label"], row["trained_spokes"], row["spokes"]) for row in rows(out / "frames.csv", study="transfer")]
    models_run = [("paper", "5"), ("paper", "13"), ("iterated", "")]
    assert found == [(*model, tested) for model in models_run for tested in ("5", "13")]
    rivals = rows(out / "tests.csv", study="phase-maps", label="iterated", level="1", measure="dice")
    assert [row["against"] for row in rivals] == ["no tracking", "paper"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method itreated", "nearest is 'iterated'"),
        ("--method flow=x", "takes no weights"),
        ("--method paper=missing.safetensors", "no such file"),
        ("--method flow --method flow", "both called"),
        ("--method regnet-prior --as volumes", "ksregnet train"),
        ("--study priors", "nearest is 'prior'"),
        ("--study prior=100", "from 0 to 99"),
        ("--study transfer", "whose training it can vary"),
        ("--study transfer --method paper", "give --folds, or --train"),
        ("--folds 3", "the data has 2"),
        ("--train phantom", "nothing here is trained"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_pairs(tmp_path / "pairs.npz", 2), *words.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
