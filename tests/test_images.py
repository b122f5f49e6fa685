import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tipmi_cli.data.near_duplicates import straddling_pairs
from tipmi_cli.errors import UserError
from tipmi_cli.sources.backgrounds import find_backgrounds, store_backgrounds
from tipmi_cli.sources.images import image_picture, looks_like_mask, read_image, read_mask

# No turn or flip leaves these as they were.
GREY = np.kron(np.array([[0, 80], [160, 255]], np.uint8), np.ones((16, 16), np.uint8))
OBJECT = GREY == 80


def saved(path, image, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def turned(path, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(path, np.rot90(GREY.repeat(2, axis=1)), exif=exif, **options)


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(colours)
    return image


IMAGES = {
    "greyscale": lambda folder: saved(folder / "a.png", GREY),
    "palette": lambda folder: saved(folder / "a.png", Image.fromarray(GREY).convert("RGB").quantize(4)),
    "rgba": lambda folder: saved(folder / "a.png", np.dstack([GREY % 255] * 3 + [(GREY < 255) * np.uint8(255)])),
    "cmyk": lambda folder: saved(folder / "a.jpg", Image.fromarray(GREY).convert("CMYK"), quality=100),
    "16-bit": lambda folder: saved(folder / "a.png", GREY.astype(np.uint16) * 257),
    "12-bit": lambda folder: saved(folder / "a.tif", GREY.astype(np.uint16) * 16),
    "float": lambda folder: saved(folder / "a.tif", GREY.astype(np.float32) / 255),
    "exif-jpeg": lambda folder: turned(folder / "a.jpg", quality=100),
    "exif-png": lambda folder: turned(folder / "a.png"),
    "exif-tiff": lambda folder: turned(folder / "a.tif"),
    "non-square": lambda folder: saved(folder / "a.jpg", GREY.repeat(12, axis=0).repeat(4, axis=1), quality=100),
    "wrong-name": lambda folder: saved(folder / "a.jpg", GREY, format="PNG"),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_every_kind_of_image_shows_the_same_picture(tmp_path, kind):
    pixels = read_image(IMAGES[kind](tmp_path), 32)
    assert pixels.shape == (32, 32, 3) and pixels.dtype == np.uint8
    assert np.abs(pixels[8::16, 8::16].astype(int) - GREY[8::16, 8::16, None]).max() <= 2


@pytest.mark.parametrize("kind", ["exif-jpeg", "exif-png", "exif-tiff"])
def test_shapes_are_upright(tmp_path, kind):
    assert image_picture(IMAGES[kind](tmp_path), 16).shape == (64, 32)


def test_dicom_without_an_extension(tmp_path):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(GREY.astype(np.uint16) * 16, "MONOCHROME2", 12)
    dataset.save_as(tmp_path / "001", enforce_file_format=True)
    assert (read_image(tmp_path / "001", 32)[..., 0] == GREY).all()


MASKS = {
    "0/1": OBJECT.astype(np.uint8),
    "0/255": OBJECT * np.uint8(255),
    "one-bit": OBJECT,
    "16-bit": OBJECT.astype(np.uint16),
    "palette": palette(OBJECT, [68, 1, 84, 253, 231, 36]),
    "grey-palette": palette(~OBJECT, [255, 255, 255, 0, 0, 0]),
    "red": OBJECT[..., None] * np.uint8([200, 0, 0]),
    "white-on-opaque-black": np.dstack([OBJECT] * 3 + [np.ones_like(OBJECT)]) * np.uint8(255),
    "alpha": np.dstack([np.zeros_like(OBJECT)] * 3 + [OBJECT]) * np.uint8(255),
}


@pytest.mark.parametrize("kind", MASKS)
def test_every_coding_of_a_mask_gives_the_same_object(tmp_path, kind):
    path = saved(tmp_path / "m.png", MASKS[kind])
    assert (read_mask(path, 32) == OBJECT * 255).all()
    assert looks_like_mask(path)


def test_graded_empty_and_larger_masks(tmp_path):
    assert (read_mask(saved(tmp_path / "m.png", GREY), 32) == GREY).all()
    assert not read_mask(saved(tmp_path / "m.png", GREY * 0), 32).any()
    large = saved(tmp_path / "m.png", MASKS["0/255"].repeat(7, axis=0).repeat(3, axis=1))
    assert ((read_mask(large, 32) > 127) == OBJECT).all()
    assert (read_mask(large, 20) == read_image(large, 20)[..., 0]).all()


@pytest.mark.parametrize("as_palette", [False, True])
def test_label_maps_need_their_values(tmp_path, as_palette):
    labels = np.where(GREY == 255, 255, GREY // 80).astype(np.uint8)
    colours = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [224, 224, 192] * 253
    path = saved(tmp_path / "m.png", palette(labels, colours) if as_palette else labels)
    with pytest.raises(UserError, match=r"1, 2, 255.*--mask-values"):
        read_mask(path, 32)
    assert (read_mask(path, 32, [1]) == OBJECT * 255).all()
    assert (read_mask(path, 32, [1, 2]) > 0).mean() == 0.5


def test_a_mask_of_several_colours_is_refused(tmp_path):
    with pytest.raises(UserError, match="in colour"):
        read_mask(saved(tmp_path / "m.png", np.dstack([OBJECT, GREY == 160, GREY == 1]) * np.uint8(255)), 32)


def test_bad_files_name_the_cause(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    assert not looks_like_mask(saved(tmp_path / "whole.jpg", noise))
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1500])
    (tmp_path / "page.png").write_text("<html>")
    saved(tmp_path / "stack.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)])
    png = saved(tmp_path / "huge.png", GREY).read_bytes()
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    causes = {"cut.jpg": "truncated", "page.png": "not an image", "stack.tif": "frames", "huge.png": "limit"}
    for name, cause in (causes | {"gone.png": "does not exist"}).items():
        for read in (read_image, read_mask):
            with pytest.raises(UserError, match=f"{name}.*{cause}"):
                read(tmp_path / name, 32)


def test_backgrounds(tmp_path):
    for name, shade in (("Water/deep/a.PNG", 200), ("land/a.png", 50)):
        (tmp_path / name).parent.mkdir(parents=True)
        saved(tmp_path / name, np.full((9, 5), shade, np.uint8))
    (tmp_path / "land/._a.png").write_text("resource fork")
    (tmp_path / "land/Thumbs.db").write_text("cache")
    assert store_backgrounds(find_backgrounds(tmp_path), tmp_path, 16) == [0, 1]
    assert np.load(tmp_path / "backgrounds.npy").mean(axis=(1, 2)).tolist() == [[50] * 3, [200] * 3]
    (tmp_path / "sky").mkdir()
    with pytest.raises(UserError, match="exactly two subfolders"):
        find_backgrounds(tmp_path)


def test_near_duplicates_are_found_only_across_splits():
    random = np.random.default_rng(0)
    images = random.integers(0, 200, (500, 8, 8, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    for original, copy in ((3, 400), (5, 6)):
        images[copy] = images[original] + random.integers(10, 50, images[0].shape, np.uint8)
    rows = np.arange(2, 500)
    assert straddling_pairs(images, rows, np.where(rows < 300, "train", "test")) == [(1, 398)]


def test_images_that_all_look_alike_raise_no_alarm():
    from sklearn.datasets import load_digits

    images = (load_digits().images[:600, ..., None] * 15).astype(np.uint8)
    assert straddling_pairs(images, np.arange(600), np.array(["train", "test"] * 300)) == []
