import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.sources.waterbirds.download import find_places, is_waterbird

SPECIES = {
    "001.Black_footed_Albatross": 1,
    "021.Eastern_Towhee": 0,
    "086.Pacific_Loon": 1,
    "200.Common_Yellowthroat": 0,
}
BIRDS = [f"{species}/{species[4:]}_{at:04}_18.jpg" for species in SPECIES for at in range(10)]
LAND, WATER = (0, 200, 0), (0, 0, 200)
PLACES = {
    "two folders": (["land"], ["water"], []),
    "other names": (["Forest"], ["sea"], []),
    "Makar": (["places_data/land_easy"], ["places_data/water_easy"], ["places_data/other"]),
    **{
        root: (
            [f"{root}/b/bamboo_forest", f"{root}/f/forest/broadleaf"],
            [f"{root}/o/ocean", f"{root}/l/lake/natural"],
            [f"{root}/o/ocean_deep", f"{root}/f/forest_path", "val_large"],
        )
        for root in ("data_large", "data_256", "data_256_standard", "places365/data_large_standard")
    },
    "easy": (
        ["places365_standard/train/bamboo_forest", "places365_standard/train/forest-broadleaf"],
        ["places365_standard/train/ocean", "places365_standard/train/lake-natural"],
        ["places365_standard/train/abbey", "places365_standard/val/ocean", "places365_standard/val/bamboo_forest"],
    ),
}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_pictures(folder):
    """A bird's number shows in its grey level. The first picture is greyscale, as eight of CUB's are."""
    for at, file in enumerate(BIRDS):
        save(Image.new("L", (48, 32), 5 * at).convert("RGB" if at else "L"), folder / file)


def write_cub(folder, masks="segmentations"):
    """Bird number n's mask covers the left half if n is even and the right half otherwise, with a graded edge."""
    root = folder / "CUB_200_2011"
    write_pictures(root / "images")
    save(Image.new("L", (8, 8)), root / "images" / BIRDS[0].replace(".jpg", "_rgb.jpg"))
    (root / "images.txt").write_text("".join(f"{at} {file}\n" for at, file in enumerate(BIRDS, 1)))
    (root / "classes.txt").write_text("".join(f"{at} {name}\n" for at, name in enumerate(SPECIES, 1)))
    (root / "image_class_labels.txt").write_text("".join(f"{at + 1} {at // 10 + 1}\n" for at in range(len(BIRDS))))
    levels = np.tile(np.uint8([255] * 20 + [51] * 4 + [0] * 24), (32, 1))
    for at, file in enumerate(BIRDS):
        mask = Image.fromarray(levels[:, :: -1 if at % 2 else 1]).convert(["L", "RGB", "LA", "RGBA", "P"][at % 5])
        save(mask, (folder / masks / file).with_suffix(".png"))
    return root


def write_places(folder, layout="two folders"):
    for names, colour in zip(PLACES[layout], (LAND, WATER, (200, 0, 0)), strict=True):
        for number, name in enumerate(names):
            for at in range(6):
                shade = tuple(level + 4 * (6 * number + at) for level in colour)
                save(Image.new("RGB", (24, 24), shade), folder / name / f"{at + 1:08}.jpg")
    return folder


def write_ready_made(folder):
    root = folder / "waterbird_complete95_forest2water2"
    write_pictures(root)
    rows = [
        (at + 1, file, label, [0, 0, 0, 0, 0, 0, 1, 1, 2, 2][at % 10], label ^ (at % 10 in (5, 7, 9)), "/o/ocean/1.jpg")
        for at, file in enumerate(BIRDS)
        for label in [int(at < 30)]  # The published labels count the Eastern Towhee as a tern.
    ]
    metadata = pd.DataFrame(rows, columns=["img_id", "img_filename", "y", "split", "place", "place_filename"])
    metadata.to_csv(root / "metadata.csv", index=False)
    return metadata


def assert_aligned(dataset):
    numbers = dataset.rows["id"].astype(int).to_numpy() - 1
    images, masks = (np.load(dataset.source / f"{role}.npy")[dataset.rows["example"]] for role in ("input", "mediator"))
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), 5 * numbers, atol=1)
    np.testing.assert_array_equal(masks[:, 8, [0, -1], 0], np.where(numbers[:, None] % 2, [0, 255], [255, 0]))


def test_species_match_by_whole_word():
    water = ["141.Artic_Tern", "060.Glaucous_winged_Gull", "086.Pacific_Loon", "044.Frigatebird", "053.Western_Grebe"]
    land = ["021.Eastern_Towhee", "088.Western_Meadowlark", "102.Western_Wood_Pewee", "183.Northern_Waterthrush"]
    assert [name for name in water + land if is_waterbird(name)] == water


@pytest.mark.parametrize("masks", ["segmentations", "CUB_200_2011/segmentations"])
@pytest.mark.parametrize("named", ["download", "download/CUB_200_2011"])
def test_cub_with_its_masks_beside_or_inside(tipmi, tmp_path, masks, named):
    write_cub(tmp_path / "download", masks)
    tipmi("prepare", "waterbirds", "--cub-dir", named, "--backgrounds", write_places(tmp_path / "places"), "--size", 16)
    dataset = Dataset(tmp_path / "tipmi-work/dataset")
    assert list(dataset.rows["label"]) == [SPECIES[file.split("/")[0]] for file in BIRDS]
    assert [shortcut.name for shortcut in dataset.shortcuts.values()] == ["background", "squares"]
    assert_aligned(dataset)
    values = pd.read_parquet(dataset.source / "backgrounds.parquet")["value"]
    assert list(np.load(dataset.source / "backgrounds.npy")[:, 0, 0].argmax(axis=1)) == list(values + 1)


@pytest.mark.parametrize("layout", PLACES)
def test_each_layout_gives_its_land_and_water_and_nothing_else(tmp_path, layout):
    found = find_places(write_places(tmp_path, layout), most=100)
    land, water, _ = PLACES[layout]
    expected = [(name, value) for value, names in enumerate((land, water)) for name in names for _ in range(6)]
    assert [(str(path.parent.relative_to(tmp_path)), value) for path, value in found] == expected


def test_surplus_backgrounds_are_thinned_across_categories(tmp_path):
    found = find_places(write_places(tmp_path, "data_256"), most=2)
    assert [path.parent.name for path, _ in found] == ["bamboo_forest", "broadleaf", "ocean", "natural"]


def test_the_ready_made_folder_keeps_its_labels_splits_and_places(tipmi, tmp_path):
    metadata = write_ready_made(tmp_path / "download")
    command = ("prepare", "waterbirds", "--waterbirds-dir", "download", "--size", 16)
    tipmi(*command, "--work", "bare")
    tipmi(*command, "--work", "masked", "--cub-dir", write_cub(tmp_path / "cub"))
    bare, masked = Dataset(tmp_path / "bare/dataset"), Dataset(tmp_path / "masked/dataset")
    assert bare.mediator is None
    assert_aligned(masked)
    for dataset in (bare, masked):
        assert [(shortcut.name, shortcut.injected) for shortcut in dataset.shortcuts.values()] == [("place", False)]
        assert list(dataset.rows["split"]) == [["train", "val", "test"][split] for split in metadata["split"]]
        np.testing.assert_array_equal(dataset.rows[["label", "v1"]], metadata[["y", "place"]])


def test_a_changed_mask_makes_the_dataset_stale(tipmi, tmp_path):
    command = ("prepare", "waterbirds", "--cub-dir", write_cub(tmp_path), "--shortcuts", "squares")
    tipmi(*command)
    assert np.load(tmp_path / "tipmi-work/dataset/source/input.npy").shape == (40, 256, 256, 3)
    save(Image.new("L", (48, 32), 255), (tmp_path / "segmentations" / BIRDS[3]).with_suffix(".png"))
    assert "stale" in tipmi(*command, status=2).err


@pytest.mark.parametrize(
    ("arguments", "spoil", "message"),
    [
        ("", None, "--cub-dir DIR"),
        ("--cub-dir places --backgrounds places", None, "no images.txt in or under places"),
        ("--cub-dir cub", None, "needs backgrounds"),
        ("--cub-dir cub --backgrounds cub", None, "Places365"),
        ("--cub-dir cub --backgrounds places --shortcuts squares", None, "--correlation 0.5"),
        ("--cub-dir cub --backgrounds places", "cub/segmentations", "segmentations.tgz"),
        ("--cub-dir cub --backgrounds places", "cub/segmentations/086.Pacific_Loon", "10 of the images and masks"),
        ("--cub-dir cub --backgrounds places", f"cub/CUB_200_2011/images/{BIRDS[7]}", BIRDS[7]),
        ("--cub-dir cub --backgrounds places", "cub/CUB_200_2011/classes.txt", "classes.txt, line 1"),
        ("--cub-dir cub --backgrounds places", f"cub/segmentations/{BIRDS[7][:-3]}png", "png cannot be read"),
        ("--waterbirds-dir cub", None, "no metadata.csv"),
        ("--waterbirds-dir ready --backgrounds places", None, "already have their backgrounds"),
        ("--waterbirds-dir ready", None, "row 4: split must be one of 0, 1, 2"),
    ],
)
def test_mistakes_are_named(tipmi, tmp_path, arguments, spoil, message):
    write_cub(tmp_path / "cub")
    write_places(tmp_path / "places")
    metadata = write_ready_made(tmp_path / "ready")
    if "--backgrounds" not in arguments:
        metadata.loc[2, "split"] = 3
        metadata.to_csv(next(tmp_path.rglob("metadata.csv")), index=False)
    if spoil and (tmp_path / spoil).is_dir():
        shutil.rmtree(tmp_path / spoil)
    elif spoil:
        (tmp_path / spoil).write_text("spoiled")
    assert message in tipmi("prepare", "waterbirds", "--size", 16, *arguments.split(), status=2).err
