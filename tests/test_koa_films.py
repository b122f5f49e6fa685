import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oai_files import dicom, film, tar_gz
from PIL import Image

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.contact_sheet import write_contact_sheet
from tipmi_cli.modalities.dicom import Film
from tipmi_cli.sources.koa.films import cut_knees, read_knees

USUAL = [(0.285, 0.5), (0.71, 0.5)]


def eight_bit(pixels, spacing=(2.0, 2.0)):
    return Film((pixels // 16).astype(np.uint8), spacing)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.floats(0.18, 0.36), st.floats(0.625, 0.83), st.floats(0.35, 0.71), st.sampled_from([(160, 200), (220, 190)]))
def test_the_joint_is_found_anywhere_in_its_range_despite_beads_and_collimation(right, left, y, shape):
    pixels = film([(right, y), (left, y)], [6, 3], shape)
    pixels[:20] = pixels[::4, shape[1] // 2] = 4095
    for knee, x in zip(cut_knees(eight_bit(pixels), 32).values(), (right, left), strict=True):
        assert knee.joint.found
        assert 2 * np.hypot((knee.joint.x - x) * shape[1], (knee.joint.y - y) * shape[0]) < 14


def test_a_leg_without_a_joint_is_cropped_at_the_median_position():
    knees = cut_knees(eight_bit(film([(0.2, 0.4), (0.8, 0.4)], [0, 0])), 32)
    assert [(knee.joint.x, knee.joint.y, knee.joint.found) for knee in knees.values()] == [(*at, False) for at in USUAL]


def test_a_crop_never_shows_the_other_half():
    pixels = film([(0.36, 0.5), (0.63, 0.5)], [6, 6])
    knees = cut_knees(eight_bit(pixels), 70)
    assert not knees["right"].pixels[:, -4:].any() and not knees["left"].pixels[:, :4].any()


@pytest.mark.parametrize("spacing", [(1.0, 1.0), None, (25.4, 25.4)])
def test_resolution_and_a_missing_or_absurd_spacing_leave_the_crop_alone(spacing):
    coarse = cut_knees(eight_bit(film(USUAL, [8, 8])), 32)["left"].pixels
    fine = cut_knees(eight_bit(film(USUAL, [8, 8], (320, 400), 1.0), spacing), 32)["left"].pixels
    assert np.abs(coarse.astype(int) - fine).mean() < 8


def test_read_knees_takes_a_file_or_its_archive(tmp_path):
    content = dicom(film(USUAL, [10, 2]))
    (tmp_path / "001").write_bytes(content)
    (tmp_path / "01234504.tar.gz").write_bytes(tar_gz(content))
    plain, packed = read_knees(tmp_path / "001", 48), read_knees(tmp_path / "01234504.tar.gz", 48)
    assert list(plain) == ["right", "left"]
    assert plain["right"].shape == (48, 48, 1) and plain["right"].dtype == np.uint8
    assert all(np.array_equal(plain[side], packed[side]) for side in plain)


def test_an_archive_with_a_wrong_checksum_is_refused(tmp_path):
    content = bytearray(tar_gz(dicom(film(USUAL, [6, 6]))))
    content[-8] ^= 1
    (tmp_path / "01234504.tar.gz").write_bytes(content)
    with pytest.raises(UserError, match=r"01234504\.tar\.gz: .*damaged"):
        read_knees(tmp_path / "01234504.tar.gz", 32)


def test_a_blank_film_is_refused():
    with pytest.raises(UserError, match="blank"):
        cut_knees(Film(np.zeros((100, 100), np.uint8), None), 32)


def test_a_contact_sheet_shows_grey_and_colour_images(tmp_path):
    images = [np.full((8, 8, 1), 7, np.uint8), np.full((300, 300, 3), (200, 0, 0), np.uint8)]
    write_contact_sheet(images, ["grey", "red\n" + "é" * 500], tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert [sheet.getpixel((x, 80)) for x in (80, 240)] == [(7, 7, 7), (200, 0, 0)]
