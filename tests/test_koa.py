import shutil

import numpy as np
import pandas as pd
import pytest
from oai_files import BILATERAL, WIDTH_NAMES, Participant, cohort, dicom, film, gap_mm, write_images, write_tables

from tipmi_cli import prepare
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.modalities.dicom import MissingDecoder
from tipmi_cli.sources.koa.series import FilmFile

SIZE = 70


@pytest.fixture
def people():
    return cohort()


@pytest.fixture
def oai(tmp_path):
    return tmp_path / "oai"


@pytest.fixture
def prepare_koa(tipmi, oai):
    return lambda *options, status=0: tipmi("prepare", "koa", "--oai-dir", oai, "--size", SIZE, *options, status=status)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    root = tmp_path_factory.mktemp("reference")
    download(root / "oai", cohort())
    return prepare("koa", oai_dir=root / "oai", size=SIZE, work=root / "work")


def download(root, people, layout="unpacked", form="labelled", visit=1):
    write_images(root, people, layout, visit)
    return write_tables(root, people, form, visit)


def prepared(tmp_path):
    return Dataset(tmp_path / "tipmi-work/dataset")


def assert_same(dataset, reference):
    pd.testing.assert_frame_equal(dataset.rows, reference.rows)
    pd.testing.assert_frame_equal(dataset.examples, reference.examples)
    for name in ("input.npy", "mediator.npy", "ledger.csv"):
        assert (dataset.source / name).read_bytes() == (reference.source / name).read_bytes()


def dropped(tmp_path):
    return pd.read_csv(prepared(tmp_path).source / "ledger.csv", index_col="id")["dropped"].dropna().to_dict()


@pytest.mark.parametrize(
    ("layout", "form"),
    [("zipped", "labelled"), ("nested", "bare"), ("nda", "nda"), ("unpacked", "sas"), ("zipped", "nda")],
)
def test_every_layout_and_format_gives_the_same_dataset(prepare_koa, oai, people, tmp_path, reference, layout, form):
    write_images(oai, people, layout)
    write_tables(tmp_path / "readings", people, form)
    prepare_koa("--tables-dir", tmp_path / "readings")
    assert_same(prepared(tmp_path), reference)


def test_each_half_has_its_own_knees_grade_and_widths(reference, people):
    """The drawn gap encodes the grade, and the right knee is drawn in the film's left half."""
    images, widths = (np.load(reference.source / f"{name}.npy") for name in ("input", "mediator"))
    knees = {f"{person.id}_{side}": (person, side) for person in people for side in person.grades}
    assert set(reference.rows["id"]) == set(knees)
    assert reference.mediator["preprocessing"] == {"names": WIDTH_NAMES}
    for row, image, measured in zip(reference.rows.itertuples(), images, widths, strict=True):
        person, side = knees[row.id]
        grade = person.grades[side]
        dark_rows = (image[SIZE // 2 - 7 : SIZE // 2 + 7, SIZE // 2, 0] < 160).sum()
        assert dark_rows * 140 / SIZE == gap_mm(grade)
        assert (row.label, row.scored, row.has_mediator) == (grade >= 2, grade != 2, person.widths[side] is not None)
        assert (reference.column("kl")[row.Index], reference.column("side")[row.Index]) == (str(grade), side)
        expected = [np.nan if value in (None, -999) else value for value in person.widths[side] or [None] * 16]
        np.testing.assert_array_equal(measured, np.float32(expected))


def test_a_participant_is_in_one_split_and_kl_2_only_trains(reference):
    assert (reference.rows.groupby(reference.rows["id"].str[:7])[["split", "group"]].nunique() == 1).all(axis=None)
    grades = reference.column("kl")
    assert "2" in set(grades[reference.select("train")]) and "2" not in set(grades[reference.select("test")])
    assert [shortcut.name for shortcut in reference.shortcuts.values()] == ["black-box", "white-box"]


def test_the_ledger_gives_each_reason_and_no_header_text_is_kept(prepare_koa, oai, people, tmp_path):
    people += [Participant(number, {"right": 0, "left": 3}, barcode=number < 23) for number in range(20, 25)]
    prosthetic, cut_off, absent, retaken, only_hand = people[20:]
    prosthetic.grades["left"] = None
    cut_off.films[cut_off.series] = cut_off.films[cut_off.series][:5000]
    retaken.films["09999904"] = retaken.films[retaken.series]
    del absent.films[absent.series], only_hand.films[only_hand.series]
    grades = download(oai, people) / "kXR_SQ_BU01.txt"
    with grades.open("a", newline="") as file:
        file.write("9000001|2|15|016601234504|1|1.8|\r\n9000099|1|37|016601234504|1|1.8|\r\n")
    result = prepare_koa()

    no_barcode = "no barcode, and not exactly one bilateral PA film"
    both = {cut_off.id: "unreadable film", absent.id: "film not in the download"}
    both |= {retaken.id: no_barcode, only_hand.id: no_barcode}
    assert dropped(tmp_path) == {
        f"{prosthetic.id}_left": "no KL grade",
        "9000001_left": "conflicting readings",
        "9000099_right": "not read by project 15",
        **{f"{id}_{side}": reason for id, reason in both.items() for side in ("left", "right")},
    }
    for text in ("51 knees found", "40 kept", "2 dropped: unreadable film", f"{cut_off.series}/001: The file is dam"):
        assert text in result.err
    assert (prepared(tmp_path).source / "contact-sheet.png").is_file()
    kept = b"".join(path.read_bytes() for path in (tmp_path / "tipmi-work").rglob("*") if path.is_file())
    for text in ("Invented", BILATERAL):
        assert text not in result.out + result.err and text.encode() not in kept


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("contents.csv", f'"1.C.2/9000002/20050607/{{}}",9000002,"{BILATERAL}"'),
        ("image03.txt", f'"9000002"\t"s3://bucket/12m/1.C.2/9000002/20050607/{{}}.tar.gz"\t"{BILATERAL}"'),
    ],
)
def test_an_index_finds_the_film_of_a_knee_without_barcode(prepare_koa, oai, people, tmp_path, name, line):
    person = people[1]
    person.films[person.series] = dicom(film([(0.3, 0.5), (0.7, 0.5)], [4, 4]))
    download(oai, people)
    prepare_koa()
    assert set(dropped(tmp_path)) == {"9000002_left", "9000002_right"}
    (oai / "results" / name).write_text(f"a header\n{line.format(person.series)}\n")
    prepare_koa("--force")
    assert dropped(tmp_path) == {}


def test_only_the_named_films_are_read_and_an_interrupted_run_resumes(
    prepare_koa, oai, people, tmp_path, reference, monkeypatch
):
    download(oai, people)
    read, opened, last = FilmFile.read, [], people[-1].series

    def interrupted(file):
        if file.path.parent.name == last:
            raise MissingDecoder("needs the `dicom` extra")
        opened.append(file.path.parent.name)
        return read(file)

    monkeypatch.setattr(FilmFile, "read", interrupted)
    assert "`dicom` extra" in prepare_koa(status=2).err
    assert not (tmp_path / "tipmi-work/dataset").exists()
    last = None
    prepare_koa()
    assert sorted(opened) == [person.series for person in people]
    assert_same(prepared(tmp_path), reference)
    assert [path.name for path in (tmp_path / "tipmi-work").iterdir()] == ["dataset"]


def test_a_moved_download_is_up_to_date_and_a_changed_film_is_not(tipmi, prepare_koa, oai, people, tmp_path):
    download(oai, people)
    prepare_koa()
    shutil.copytree(oai, tmp_path / "moved")
    assert "up to date" in tipmi("prepare", "koa", "--oai-dir", "moved", "--size", SIZE, "--visit", "12m").err
    next(oai.rglob(f"{people[0].series}/001")).write_bytes(b"cut off")
    assert "stale" in prepare_koa(status=2).err


def test_a_half_unpacked_download_is_completed_from_its_zip(prepare_koa, oai, people, tmp_path, reference):
    download(oai, people, "zipped")
    write_images(oai, people[:5])
    next(oai.rglob(f"{people[4].series}/001")).write_bytes(b"cut off")
    (oai / "results/24m.zip").write_bytes((oai / "results/12m.zip").read_bytes()[:1000])
    (oai / "results/loop").symlink_to(oai)
    assert "24m.zip: it is cut off" in prepare_koa().err
    assert_same(prepared(tmp_path), reference)


@pytest.mark.parametrize(("visit", "option"), [(0, "baseline"), (3, "24"), (10, "v10")])
def test_another_visit_takes_its_own_images_and_readings(prepare_koa, oai, people, tmp_path, reference, visit, option):
    download(oai, [Participant(person.number, {"right": 4, "left": 0}) for person in people])
    download(oai, people, visit=visit)
    prepare_koa("--visit", option)
    assert_same(prepared(tmp_path), reference)


def test_one_visits_images_are_never_paired_with_anothers_readings(prepare_koa, oai, people):
    write_images(oai, people, visit=10)
    write_tables(oai, people)
    assert "holds images of V10" in prepare_koa(status=2).err
    assert "kxr_sq_bu10.txt" in prepare_koa("--visit", "V10", status=2).err
    assert "V03 (24 months)" in prepare_koa("--visit", "2", status=2).err


def test_a_wrong_folder_is_told_what_was_looked_for_where_and_how_to_get_it(prepare_koa, oai, people):
    def assert_message(*parts):
        message = prepare_koa(status=2).err
        assert all(part in message for part in (str(oai), "https://nda.nih.gov/oai", *parts)), message

    assert_message("does not exist")
    oai.mkdir()
    assert_message("<ID>/<yyyymmdd>/<series>", "OAI12MonthImages")
    write_images(oai, people)
    assert_message("kxr_sq_bu01.txt", "oai_kxrsemiquant01.txt", "--tables-dir")
    (write_tables(oai, people) / "kxr_qjsw_duryea01.txt").unlink()
    assert_message("kxr_qjsw_duryea01.sas7bdat")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"016601234504", b"1.66012E+10", "V01BARCDBU is '1.66012E+10' in the row of '9000001'"),
        (b"|3: 3|", b"|moderate|", "V01XRKL is 'moderate'"),
        (b"2: Left", b"3", "1 (right) or 2 (left)"),
        (b"V01XRKL", b"V00XRKL", "kXR_SQ_BU01.txt has no column 'V01XRKL'"),
        (b"|15|", b"|37|", "no rows with READPRJ 15"),
    ],
)
def test_a_spoilt_table_is_refused_by_name(prepare_koa, oai, people, old, new, message):
    grades = download(oai, people) / "kXR_SQ_BU01.txt"
    grades.write_bytes(grades.read_bytes().replace(old, new))
    assert message in prepare_koa(status=2).err


def test_a_cut_off_sas_table_and_two_releases_are_refused(prepare_koa, oai, people):
    grades = download(oai, people, form="sas") / "kXR_SQ_BU01.sas7bdat"
    whole = grades.read_bytes()
    for length in (0, 500, 1024, 30000, 1024 + 65536, len(whole) - 10):
        grades.write_bytes(whole[:length])
        assert "cut off or not a SAS table" in prepare_koa(status=2).err
    (oai / grades.name).write_bytes(whole)
    assert "different tables of KL grades" in prepare_koa(status=2).err


def test_mediator_leak_adds_a_measurement_that_follows_the_shortcut(prepare_koa, oai, people, tmp_path):
    download(oai, people)
    prepare_koa("--mediator-leak", 1)
    dataset = prepared(tmp_path)
    mediators = np.asarray(dataset.mediators(np.arange(40)).array)
    assert mediators.shape == (40, 17) and np.array_equal(mediators[:, -1], dataset.rows["v1"])


def test_knees_go_through_teach_and_distill_with_each_participant_in_one_fold(tipmi, oai, tmp_path):
    download(oai, cohort(30))
    tipmi("prepare", "koa", "--oai-dir", oai, "--size", 32)
    tipmi("teach", "--folds", 2, "--epochs", 2)
    tipmi("distill", "--model", "small-cnn", "--epochs", 1)
    labels = pd.read_parquet(tmp_path / "tipmi-work/soft-labels/default.parquet")
    dataset = prepared(tmp_path)
    training = dataset.rows.iloc[dataset.select("train")]
    labels = labels.set_index("id").loc[training["id"][training["has_mediator"]]]
    assert set(labels["fold"]) == {0, 1} and (labels.groupby(lambda id: id[:7])["fold"].nunique() == 1).all()
    assert np.isfinite(labels.drop(columns="fold")).all(axis=None)
    assert any((tmp_path / "tipmi-work/runs/tipmi").glob("*.safetensors"))


def test_the_five_grades_can_be_kept(prepare_koa, oai, people, tmp_path):
    download(oai, people)
    prepare_koa("--target", "ordinal")
    dataset = prepared(tmp_path)
    assert dataset.target.metric == "kappa" and dataset.rows["scored"].all()
    assert np.take(dataset.classes, dataset.rows["label"]).tolist() == dataset.column("kl").tolist()
