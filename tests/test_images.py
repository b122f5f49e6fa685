import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tipmi_cli import progress
from tipmi_cli.data import examples
from tipmi_cli.errors import UserError
from tipmi_cli.modalities import mask_files
from tipmi_cli.modalities.image_files import image_picture, images_in
from tipmi_cli.modalities.mask_files import looks_like_mask
from tipmi_cli.modalities.near_duplicates import straddling_pairs
from tipmi_cli.modalities.pictures import PictureColumn, Pictures
from tipmi_cli.sources.images import NO_SCALE, find_backgrounds, read_image, store_backgrounds
from tipmi_cli.tables.problems import Problems

# No turn or flip leaves these as they were.
GREY = np.kron(np.array([[0, 80], [160, 255]], np.uint8), np.ones((16, 16), np.uint8))
OBJECT = GREY == 80


def saved(path, image, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def read_mask(*arguments):
    return mask_files.read_mask(*arguments).pixels


def stored(folder, images=(), outlines=(), size=32, values=None, **options):
    """The arrays and the preprocessing by role, as `prepare` stores them."""
    columns = [PictureColumn("input", False, images), PictureColumn("mediator", True, outlines)]
    columns = [column for column in columns if column.paths]
    rows = range(2, 2 + len(columns[0].paths))
    preprocessing = Pictures(columns, rows, size, values, **options).store(folder, Problems("t.csv")).preprocessing
    return {role: np.load(folder / f"{role}.npy") for role in preprocessing}, preprocessing


def disc(side=128, radius=30):
    y, x = np.mgrid[:side, :side]
    return np.hypot(x - 0.4 * side, y - 0.45 * side) / radius


def deep_png(path, colours):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours)
    header = struct.pack(">IIBBBBB", colours.shape[1], len(colours), 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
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


@pytest.mark.parametrize("preprocessing", [None, NO_SCALE])
@pytest.mark.parametrize("kind", IMAGES)
def test_every_kind_of_image_shows_the_same_picture(tmp_path, kind, preprocessing):
    pixels = read_image(IMAGES[kind](tmp_path), 32, preprocessing)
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


@pytest.mark.parametrize("unit", [np.uint16(1), np.float32(1 / 4096)])
def test_a_marker_leaves_the_tissue_as_it_was_in_prepare_and_in_predict(tmp_path, unit):
    tissue = np.random.default_rng(0).integers(0, 4000, (32, 32), np.uint16)
    tissue[16:] = 2024
    marked = tissue.copy()
    marked[:4, :8] = 16000
    paths = [saved(tmp_path / f"{at}.tif", it * unit) for at, it in enumerate([tissue, marked, tissue // 2, marked])]
    paths.insert(1, saved(tmp_path / "plain.png", GREY))
    arrays, preprocessing = stored(tmp_path, paths)
    assert arrays["input"][:, 20, 20, 0].tolist() == [126, 255, 126, 63, 126]
    assert preprocessing["input"]["scale"] == [0, 4096 * unit]
    assert np.array_equal([read_image(path, 32, preprocessing["input"]) for path in paths], arrays["input"])
    # A run that records no scale.
    assert [read_image(saved(tmp_path / "a.png", it), 32)[20, 20, 0] for it in (tissue, marked)] == [
        126,
        32,
    ]


def test_the_scale_follows_an_offset_and_not_an_odd_image(tmp_path, capsys):
    images = [32000 + 4 * GREY.astype(np.uint16)] * 23 + [GREY.astype(np.uint16) * 257]
    arrays, _ = stored(tmp_path, [saved(tmp_path / f"{at}.png", it) for at, it in enumerate(images)])
    assert np.abs(arrays["input"][0, ..., 0].astype(int) - GREY).max() <= 1
    assert "convert them to the same. They are in row 25" in capsys.readouterr().err


def test_twelve_bits_in_a_file_of_sixteen_bit_colour(tmp_path):
    colours = np.dstack([GREY, GREY.T, GREY // 3]).astype(np.uint16)
    path = deep_png(tmp_path / "a.png", colours * 16 + 7)
    assert np.abs(stored(tmp_path, [path])[0]["input"][0].astype(int) - colours).max() <= 1
    assert (read_mask(deep_png(path, np.dstack([OBJECT] * 3)), 32) == OBJECT * 255).all()


MASKS = {
    "0/1": OBJECT.astype(np.uint8),
    "0/255": OBJECT * np.uint8(255),
    "one-bit": OBJECT,
    "16-bit": OBJECT.astype(np.uint16),
    "palette": palette(OBJECT, [68, 1, 84, 253, 231, 36]),
    "palette-with-the-object-first": palette(~OBJECT, [255, 0, 0, 0, 0, 0]),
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
    for soft in (np.exp(-(disc() ** 2)), np.clip(15 * (1 - disc()), 0, 1), np.clip(2 - 2 * disc(), 0, 1)):
        grades = np.rint(255 * soft / soft.max()).astype(np.uint8)
        assert (read_mask(saved(tmp_path / "m.png", grades), 128) == grades).all()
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


@pytest.mark.parametrize("name", ["m.png", "m.jpg"])
@pytest.mark.parametrize("labels", [[85, 170, 255], [51, 102, 153, 204, 255]])
def test_labels_spread_over_the_grey_levels_are_not_grades(tmp_path, name, labels):
    levels = np.uint8([*labels, 0])[np.minimum(disc(256, 20).astype(int), len(labels))]
    path = saved(tmp_path / name, levels)
    with pytest.raises(UserError, match=r"label map.*--mask-values"):
        read_mask(path, 256)
    assert ((read_mask(path, 256, labels[1:2]) > 0) != (levels == labels[1])).mean() < 0.002


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 255, 0), (255, 0, 0), (0, 0, 255), (128, 0, 0)])
def test_jpeg_noise_is_no_part_of_the_object(tmp_path, colour):
    inside = disc() < 1
    path = saved(tmp_path / "m.jpg", inside[..., None] * np.uint8(colour), quality=75)
    for values in (None, [0]):
        mask = read_mask(path, 128, values)
        assert set(np.unique(mask)) == {0, 255} and ((mask > 0) != (inside == (values is None))).mean() < 0.005


def test_jpeg_noise_is_removed_from_a_png_too(tmp_path):
    with Image.open(saved(tmp_path / "m.jpg", (disc() < 1) * np.uint8(255))) as noisy:
        assert (read_mask(saved(tmp_path / "m.png", noisy), 128) == 255 * (disc() < 1)).all()


@pytest.mark.parametrize(
    ("drawn", "value"),
    [
        (lambda inside: ~inside * np.uint8(255), 0),
        (lambda inside: palette(inside, [255, 255, 255, 0, 0, 0]), 1),
        (lambda inside: palette(~inside, [255, 0, 0, 255, 255, 255]), 0),
    ],
)
def test_inverted_masks_stop_and_name_the_value_that_settles_them(tmp_path, drawn, value):
    inside = disc(32, 8) < 1
    paths = [saved(tmp_path / "m.png", drawn(inside))] * 3
    with pytest.raises(
        UserError, match=f"rows 2-4: the mask looks inverted.* --mask-values {value} if the object is the inner"
    ):
        stored(tmp_path, outlines=paths)
    assert (stored(tmp_path, outlines=paths, values=[value])[0]["mediator"][..., 0] == 255 * inside).all()


def test_one_large_object_passes_and_one_inverted_mask_does_not(tmp_path):
    small, large = (saved(tmp_path / f"{radius}.png", disc(32, radius) < 1) for radius in (8, 22))
    assert stored(tmp_path, outlines=[small] * 20 + [large])[0]["mediator"][-1].mean() > 240
    with pytest.raises(UserError, match=r"row 22: the mask looks inverted.*Invert these"):
        stored(tmp_path, outlines=[small] * 20 + [saved(tmp_path / "m.png", disc(32, 8) > 1)])


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_a_mask_stays_on_the_object_of_a_turned_photo(tmp_path, orientation, drawn_on):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.zeros((32, 64), np.uint8)
    pixels[4:12, 8:40] = 255
    photo = saved(tmp_path / "a.png", pixels, exif=exif)
    with Image.open(photo) as image:
        mask = saved(
            tmp_path / "m.png", np.asarray(ImageOps.exif_transpose(image)) if drawn_on == "upright" else pixels
        )
    options = {}
    if orientation <= 4:  # The proportions cannot tell.
        with pytest.raises(UserError, match=r"EXIF orientation.*--mask-orientation"):
            stored(tmp_path, [photo], [mask])
        options = {"mask_orientation": drawn_on}
    for outline, given in ((mask, options), (photo, {})):
        arrays, _ = stored(tmp_path, [photo], [outline], **given)
        assert np.abs(arrays["mediator"].astype(int) - arrays["input"]).max() <= 1


@pytest.mark.parametrize("name", ["m.png", "m.jpg"])
def test_a_mask_of_several_colours_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="in colour"):
        read_mask(saved(tmp_path / name, np.dstack([OBJECT, GREY == 160, GREY == 1]) * np.uint8(255)), 32)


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


def test_each_pass_over_the_files_shows_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", -1)
    paths = [saved(tmp_path / f"{at}.png", GREY) for at in range(3)]
    assert images_in(tmp_path) == paths
    assert Pictures([PictureColumn("input", False, paths)], range(3), 8, None).all_exist()
    examples.describe_files(paths).to_parquet(tmp_path / examples.FILES_FILE)
    assert examples.changed_files(tmp_path) == []
    said = capsys.readouterr().err
    for label in ("Finding images", "Finding files", "Hashing files", "Checking files"):
        assert f"{label}: 2 of 3" in said
    assert "Listing folders: 1" in said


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


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    ("fit", "height", "width"), [("pad", 8, 8), ("crop", 16, 16), ("stretch", 16, 8)], ids=["pad", "crop", "stretch"]
)
def test_only_stretching_distorts_a_shape_and_a_mask_goes_with_its_image(tmp_path, fit, height, width, deep):
    marked = np.zeros((64, 128), np.uint16 if deep else np.uint8)
    marked[16:48, 48:80] = 4000 if deep else 255
    path = saved(tmp_path / "a.png", marked)
    inside = read_image(path, 32, {"scale": [0, 4000], "fit": fit})[..., 0] > 127
    assert (inside.any(1).sum(), inside.any(0).sum()) == (height, width)
    assert np.array_equal(read_mask(path, 32, None, fit) > 127, inside)
    assert np.array_equal(inside, inside[::-1, ::-1])


def test_padding_is_black_and_leaves_a_sliver_visible(tmp_path):
    pixels = read_image(saved(tmp_path / "a.png", np.full((1, 900), 200, np.uint8)), 16, {"scale": None, "fit": "pad"})
    assert pixels[:, 0, 0].tolist() == [0] * 7 + [200] * 2 + [0] * 7
