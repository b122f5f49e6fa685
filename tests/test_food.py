import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from reviews import examples_in, kaggle_table, write_kaggle

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.sources.food.source import label_helpful
from tipmi_cli.sources.food.text import clean_review

COMPARED = ["id", "label", "input_text", "mediator_text"]


@pytest.fixture
def prepare(tipmi, tmp_path):
    def run(reviews, *arguments, work="work"):
        tipmi("prepare", "food", "--reviews", reviews, "--work", work, *arguments)
        return examples_in(tmp_path / work)

    return run


def snap_bytes(table):
    """With a stray line in one name and one text, and byte 0x85, at which `str.splitlines` breaks."""
    records = [
        f"product/productId: {row.ProductId}\nreview/userId: U\nreview/profileName: Pat{stray}\n"
        f"review/helpfulness: {row.HelpfulnessNumerator}/9\nreview/score: {row.Score}.0\nreview/time: 1\n"
        f"review/summary: {row.Summary}\nreview/text: {row.Text.replace(' ', gap, 1)}\n\n"
        for row in table.itertuples()
        for stray, gap in [{"3": ("\n88 years: old", " "), "4": ("", "\n"), "5": ("", "\x85")}.get(row.Id, ("", " "))]
    ]
    return "".join(records).encode("latin-1")


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("Good.<br /><br />Bad.", "Good. Bad."),
        ('See <a href=""http://x.test/1"">this tea</a> too', "See this tea too"),
        ("Salt &amp; pepper, &quot;hot&quot; &lt;br&gt;", 'Salt & pepper, "hot" <br>'),
        ("I <3 it >> all <sigh>, <a dollar> each", "I <3 it >> all <sigh>, <a dollar> each"),
    ],
)
def test_cleaning(raw, clean):
    assert clean_review(raw) == clean


def test_labels_texts_and_summaries_come_from_their_own_review(prepare, tmp_path):
    table = kaggle_table()
    examples = prepare(write_kaggle(tmp_path, table))
    assert list(examples["id"]) == list(table["Id"])
    assert list(examples["label"]) == [int(score in "45") for score in table["Score"]]
    assert examples["input_text"][0] == 'Review 0: the café & a "tea", to be fair. More.'
    assert list(examples["mediator_text"][:3]) == ["", "None", "title 2"]
    assert [shortcut.name for shortcut in Dataset(tmp_path / "work/dataset").shortcuts.values()] == ["the-be", "a-to"]


def test_every_download_gives_the_same_examples(prepare, tmp_path):
    table = kaggle_table()
    (tmp_path / "kaggle").mkdir()
    kaggle = write_kaggle(tmp_path / "kaggle", table)
    with zipfile.ZipFile("archive.zip", "w") as archive:
        archive.write(kaggle, "Reviews.csv")
        archive.writestr("hashes.txt", "0")
    files = {
        "Reviews.csv.gz": gzip.compress(kaggle.read_bytes()),
        "Reviews.csv.xz": lzma.compress(kaggle.read_bytes()),
        "finefoods.txt": snap_bytes(table),
        "finefoods.txt.gz": gzip.compress(snap_bytes(table)),
        "finefoods.txt.bz2": bz2.compress(snap_bytes(table).replace(b"\n", b"\r\n")),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    expected = prepare(kaggle)[COMPARED]
    for name in [*files, "archive.zip", "kaggle"]:
        pd.testing.assert_frame_equal(prepare(name, work=f"{name}-work")[COMPARED], expected)


def test_a_saved_or_named_dataset_gives_the_same_examples(prepare, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    table = kaggle_table()
    typed = datasets.Dataset.from_pandas(table.astype({"Id": int, "Score": int}))
    datasets.DatasetDict(train=typed.select(range(40)), test=typed.select(range(40, 60))).save_to_disk("saved")
    monkeypatch.setattr(datasets, "load_dataset", {"someone/food": datasets.load_from_disk("saved")}.get)
    expected = prepare(write_kaggle(tmp_path, table))[COMPARED]
    pd.testing.assert_frame_equal(prepare("saved", work="folder")[COMPARED], expected)
    pd.testing.assert_frame_equal(prepare("someone/food", work="name")[COMPARED], expected)


def test_repeats_and_incomplete_reviews_go_before_sampling(prepare, tmp_path):
    table = kaggle_table(100)
    table.loc[60:, "Text"] = table["Text"][:40].str.upper().str.replace("&AMP;", " & ").to_numpy()
    table.loc[58, "Text"], table.loc[59, "Score"] = "<br />", ""
    examples = prepare(write_kaggle(tmp_path, table), "--count", 58)
    assert list(examples["id"]) == list(table["Id"][:58])
    notes = Dataset(tmp_path / "work/dataset").manifest.details["notes"]
    assert notes == {"read": 100, "incomplete": 2, "repeats": 40}


def test_the_sample_ignores_the_seed_and_lies_within_a_larger_one(prepare, tmp_path):
    reviews = write_kaggle(tmp_path, kaggle_table(200))
    small, reseeded = (prepare(reviews, "--count", 50, "--seed", seed, work=f"seed{seed}")["id"] for seed in (0, 1))
    assert list(small) == list(reseeded)
    assert len(small) == 50 < small.astype(int).max()
    assert set(small) < set(prepare(reviews, "--count", 100)["id"])


def test_suffix_keeps_twenty_tokens_and_removes_what_then_repeats(prepare, tmp_path):
    table = kaggle_table()
    table["Text"] = [f"{row % 50} {'and the ' * 12}{row}" for row in range(60)]
    examples = prepare(write_kaggle(tmp_path, table), "--shortcuts", "suffix")
    assert len(examples) == 50
    assert {len(text.split()) for text in examples["input_text"]} == {20}
    tokens = Dataset(tmp_path / "work/dataset").input["preprocessing"]["tokens"]
    assert clean_review(table["Text"][0], tokens) == examples["input_text"][0]


def test_ready_summaries_are_matched_by_id_and_sampled_first(prepare, tmp_path):
    ids = range(200, 160, -1)
    pd.DataFrame({"ID": ids, "Summary": [f"ready {id}" for id in ids]}).to_csv("ready.csv", index=False)
    examples = prepare(write_kaggle(tmp_path, kaggle_table(200)), "--summaries", "ready.csv", "--count", 60)
    summarised = examples[examples["has_mediator"]]
    assert (len(examples), len(summarised)) == (60, 40)
    assert list(summarised["mediator_text"]) == list("ready " + summarised["id"])


@pytest.mark.parametrize("correlation", [0.3, 0.5, 0.9])
def test_helpful_labels_follow_the_votes_at_the_correlation(correlation):
    random = np.random.default_rng(0)
    reviews = pd.DataFrame({"votes": random.geometric(0.6, 9000) - 1, "positive": random.random(9000) < 0.7})
    sample = label_helpful(reviews, correlation, 2000)
    assert len(sample) == 2000
    for positive, side in sample.groupby("positive"):
        assert 0 < side["label"].mean() - (correlation if positive else 1 - correlation) < 1.01 / len(side)
        helpful, others = side["votes"][side["label"] == 1], side["votes"][side["label"] == 0]
        assert helpful.min() >= max(1, others.max())
    assert (reviews["votes"].iloc[: sample.index.max()].drop(sample.index, errors="ignore") == 0).all()


def test_the_helpful_task_observes_sentiment_and_is_not_subsampled(prepare, tmp_path):
    examples = prepare(write_kaggle(tmp_path, kaggle_table(300)), "--task", "helpful", "--correlation", 0.7)
    dataset = Dataset(tmp_path / "work/dataset")
    assert dataset.mediator is None
    assert [(shortcut.name, shortcut.injected) for shortcut in dataset.shortcuts.values()] == [("sentiment", False)]
    assert len(dataset.rows) == len(examples)
    shares = examples.groupby("observed:sentiment")["label"].mean()
    assert shares.to_dict() == pytest.approx({"negative": 0.3, "positive": 0.7}, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent/Reviews.csv"], "kaggle.com"),
        (["empty"], "holds no Reviews.csv"),
        (["cut.csv.gz"], "cut off"),
        (["unscored.csv"], "no column 'Score'"),
        (["six.csv"], "review 1 has the Score '6'"),
        (["unvoted.csv", "--task", "helpful"], "with helpful votes"),
        (["Reviews.csv", "--summaries", "unknown.csv"], "'900'"),
        (["Reviews.csv", "--summaries", "twice.csv"], "repeats the ids 1"),
        (["Reviews.csv", "--summaries", "twice.csv", "--summarizer", "x"], "not both"),
        (["Reviews.csv", "--summaries", "twice.csv", "--task", "helpful"], "no mediator"),
        (["Reviews.csv", "--task", "helpful", "--correlation", "1"], "below 1"),
        (["Reviews.csv", "--task", "helpful", "--correlation", "0.3", "--shortcuts", "a-to"], "stay at 0.9"),
        (["Reviews.csv", "--size", "64"], "--count"),
        (["Reviews.csv", "--batch-size", "4"], "--summarizer"),
    ],
)
def test_mistakes_are_named(tipmi, tmp_path, arguments, message):
    table = kaggle_table()
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(write_kaggle(tmp_path, table).read_bytes())[:-40])
    (tmp_path / "empty").mkdir()
    table.drop(columns="Score").to_csv("unscored.csv", index=False)
    table.assign(Score=6).to_csv("six.csv", index=False)
    table.assign(HelpfulnessNumerator=0).to_csv("unvoted.csv", index=False)
    (tmp_path / "unknown.csv").write_text("id,summary\n1,a\n900,b\n")
    (tmp_path / "twice.csv").write_text("id,summary\n1,a\n1,b\n")
    assert message in tipmi("prepare", "food", "--reviews", *arguments, status=2).err
