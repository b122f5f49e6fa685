"""Outlines from annotation tools, and run lengths, against the same masks as files."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Polygon
from PIL import ExifTags, Image
from pycocotools import mask as coco
from scipy.ndimage import binary_dilation, binary_erosion

import tipmi_cli
from tipmi_cli.errors import UserError
from tipmi_cli.modalities.outlines import Outline, Shape
from tipmi_cli.sources.annotations import read_annotations

WIDTH, HEIGHT, ROWS = 64, 40, 12
ROLES = {"table": "t.csv", "input": "image", "label": "label", "size": WIDTH}


def corners(row, boxes):
    """Two objects in each image."""
    first = [(3 + row, 4), (25 + row, 4), (25 + row, 17), (3 + row, 17)]
    second = [(30, 22), (58, 22), (58, 36), (30, 36)] if boxes else [(30.4, 20), (59, 24.6), (44, 27), (37, 38.2)]
    return {"lesion": np.array(first, float), "ruler": np.array(second, float)}


def filled(objects, size):
    centres = np.dstack(np.meshgrid(*map(np.arange, size))).reshape(-1, 2) + 0.5
    return np.any([Polygon(it).contains_points(centres).reshape(size[::-1]) for it in objects.values()], axis=0)


def runs(flat):
    edges = np.flatnonzero(np.diff(flat, prepend=False, append=False)) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


def compressed(mask):
    rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def box(it):
    return [*it.min(0).tolist(), *it.max(0).tolist()]


def coco_file(drawn, size, describe):
    images = [{"id": row + 7, "file_name": f"x\\{row}.jpg", "width": size[0], "height": size[1]} for row in range(ROWS)]
    annotations = [
        {"image_id": row + 7, "category_id": at, **describe(it)}
        for row, objects in enumerate(drawn)
        for at, it in enumerate(objects.values())
    ]
    categories = [{"id": at, "name": name} for at, name in enumerate(drawn[0])]
    Path("notes/all.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def annotate(form, drawn, size):
    """Writes them, and returns the options that read them and the table's cells."""
    Path("notes").mkdir()
    options, masks = {"masks": "notes"}, [filled(it, size) for it in drawn]

    def uncompressed(it):
        edges = np.flatnonzero(np.diff(filled({"": it}, size).ravel("F"), prepend=False))
        return {"size": size[::-1], "counts": np.diff([0, *edges, size[0] * size[1]]).tolist()}

    described = {
        "coco-polygons": lambda it: {"segmentation": [it.ravel().tolist()], "bbox": [0, 0, 1, 1]},
        "coco-boxes": lambda it: {"segmentation": [], "bbox": [*it.min(0).tolist(), *np.ptp(it, axis=0).tolist()]},
        "coco-runs": lambda it: {"segmentation": uncompressed(it)},
        "coco-compressed": lambda it: {"segmentation": compressed(filled({"": it}, size))},
    }
    if form in described:
        coco_file(drawn, size, described[form])
        return {"masks": "notes/all.json" if form == "coco-runs" else "notes"}, ""
    if form in ("columns", "rows"):
        return {"mediator": "cell", "run_order": form}, [
            runs(it.ravel("F" if form == "columns" else "C")) for it in masks
        ]
    if form == "cell":
        return {"mediator": "cell"}, [(json.dumps if at % 2 else str)(compressed(it)) for at, it in enumerate(masks)]
    for row, objects in enumerate(drawn):
        if form.startswith("labelme"):
            shapes = [
                {"label": name, "shape_type": "rectangle", "points": np.reshape(box(it), (2, 2))[::-1].tolist()}
                if form == "labelme-boxes"
                else {"label": name, "points": it.tolist()}
                for name, it in objects.items()
            ]
            suffix, text = "json", json.dumps({"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]})
        elif form == "voc-boxes":
            ends = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
            text = "".join(
                f"<object><name>{name}</name><bndbox>{ends.format(*np.add(box(it), [1, 1, 0, 0]))}</bndbox></object>"
                for name, it in objects.items()
            )
            suffix = "xml"
            text = f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{text}</annotation>"
        else:
            shares = [it / size for it in objects.values()]
            lines = [[*it.mean(0), *np.ptp(it, axis=0)] if form == "yolo-boxes" else it.ravel() for it in shares]
            suffix, text = "txt", "\r\n".join(" ".join(map(str, [at, *line])) for at, line in enumerate(lines))
            Path("notes/classes.txt").write_text("lesion\nruler\n")
        Path(f"notes/{row}.{suffix}").write_text(text)
    if form == "labelme-boxes":
        return {"mediator": "cell"}, [f"notes/{row}.json" for row in range(ROWS)]
    return options, ""


def study(form, turned="no"):
    """`turned` photos are stored on their side, and drawn on either `upright` or as `stored`."""
    upright = [corners(row, form.endswith("boxes")) for row in range(ROWS)]
    for row in range(ROWS):
        image, exif = Image.effect_noise((WIDTH, HEIGHT), 60), Image.Exif()
        exif[ExifTags.Base.Orientation] = 1 if turned == "no" else 6
        (image if turned == "no" else image.rotate(90, expand=True)).save(f"{row}.jpg", exif=exif)
    if turned == "stored":
        on_side = [{name: it[:, ::-1] * [1, -1] + [0, WIDTH] for name, it in own.items()} for own in upright]
        options, cells = annotate(form, on_side, (HEIGHT, WIDTH))
    else:
        options, cells = annotate(form, upright, (WIDTH, HEIGHT))
    table = pd.DataFrame({"image": [f"{row}.jpg" for row in range(ROWS)], "label": [0, 1] * (ROWS // 2), "cell": cells})
    table.to_csv("t.csv", index=False)
    return ROLES | options, upright


def stored(**options):
    masks = np.load(tipmi_cli.prepare("custom", force=True, **options).source / "mediator.npy")
    return masks[:, (WIDTH - HEIGHT) // 2 :][:, :HEIGHT, :, 0] > 127


SIZED = ["coco-polygons", "coco-boxes", "coco-runs", "coco-compressed", "cell", "labelme", "labelme-boxes", "voc-boxes"]
UNSIZED = ["yolo", "yolo-boxes", "columns", "rows"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("turned", ["no", "upright", "stored"])
@pytest.mark.parametrize("form", SIZED + UNSIZED)
def test_every_format_gives_the_same_mask(form, turned):
    options, drawn = study(form, turned)
    if form in UNSIZED and turned != "no":
        with pytest.raises(UserError, match=r"rows 2-13: .*--mask-orientation"):
            stored(**options)
        options["mask_orientation"] = turned
    for found, objects in zip(stored(**options), drawn, strict=True):
        true = filled(objects, (WIDTH, HEIGHT))
        assert not (found != true)[binary_erosion(true) | ~binary_dilation(true)].any()
        assert (found != true).sum() <= (0 if form.endswith("boxes") else 12)


@pytest.mark.parametrize("form", ["coco-boxes", "labelme-boxes", "voc-boxes", "yolo-boxes"])
def test_objects_are_chosen_by_name(form):
    options, drawn = study(form)
    assert np.array_equal(stored(**options, objects="Ruler")[3], filled({"": drawn[3]["ruler"]}, (WIDTH, HEIGHT)))
    with pytest.raises(UserError, match="names mole, and the annotations have lesion, ruler"):
        stored(**options, objects="mole")


def test_no_file_is_no_mediator_and_no_object_is_an_empty_mask():
    options, _ = study("yolo")
    Path("notes/0.txt").unlink()
    Path("notes/1.txt").write_text("")
    dataset = tipmi_cli.prepare("custom", **options)
    assert dataset.rows["has_mediator"][:3].tolist() == [False, True, True]
    assert np.load(dataset.source / "mediator.npy")[:3].any(axis=(1, 2, 3)).tolist() == [False, False, True]
    Path("notes/2.txt").write_text("0 0.5 0.5 0.1 0.1")
    with pytest.raises(UserError, match="--force"):
        tipmi_cli.prepare("custom", **options)


def test_outlines_may_lie_beside_the_images_of_a_folder():
    _, drawn = study("labelme")
    for row in range(ROWS):
        (folder := Path("scans", "ab"[row % 2])).mkdir(parents=True, exist_ok=True)
        Path(f"{row}.jpg").move_into(folder)
        Path(f"notes/{row}.json").move_into(folder)
    Path("scans/about.json").write_text('{"licence": "ours"}')
    assert stored(folder="scans", masks="scans", size=WIDTH)[0, 4:17, 3:25].all()
    assert len(drawn) == len(tipmi_cli.inspect().facts["dataset"]["class_counts"]) * ROWS / 2


def test_labelme_circles_masks_and_holes():
    Image.new("1", (4, 3), 1).save(patch := io.BytesIO(), "png")
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[20, 20], [26, 28]]},
        {"label": "_background_", "shape_type": "rectangle", "points": [[18, 18], [22, 22]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[0, 0], [5, 5]]},
        {
            "label": "b",
            "shape_type": "mask",
            "points": [[50, 1], [53, 3]],
            "mask": base64.b64encode(patch.getvalue()).decode(),
        },
    ]
    Path("a.json").write_text(json.dumps({"shapes": shapes}))
    mask = read_annotations(Path("a.json"))["a.json",].drawn((WIDTH, HEIGHT))
    assert mask[:, :40].sum() == pytest.approx(np.pi * 100 - 16, abs=6) and not mask[18:22, 18:22].any()
    assert mask[:, 40:].sum() == mask[1:4, 50:54].sum() == 12


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("polygon", [0, 0, 5, 5], "under three corners"),
        ("polygon", [0, 0, 5, 5, 1e12, 3], "far outside"),
        ("polygon", [0, 0, 5, 5, float("nan"), 3], "far outside"),
        ("line", [0, 0, 5, 5], "a line has no area"),
        ("rle", {"size": [8, 9], "counts": [72]}, "have the size"),
        ("rle", {"size": [9, 8], "counts": [70, 5]}, "do not add up"),
        ("rle", {"size": [9, 8], "counts": compressed(np.eye(9, 8))["counts"][:-4]}, "do not add up"),
        ("rle", {"size": [9, 8], "counts": compressed(np.eye(90, 80))["counts"]}, "do not add up"),
        ("rle", {"size": [9, 8], "counts": "0X"}, "cut off"),
        ("columns", "0 4", "count up from 1"),
        ("columns", "30 4 6 4", "count up from 1"),
        ("rows", "70 4", "within 8 x 9"),
    ],
)
def test_a_bad_shape_is_refused(kind, content, cause):
    with pytest.raises(UserError, match=cause):
        Outline("it", [Shape("", kind, content)]).drawn((8, 9))


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_compressed_run_lengths_agree_with_pycocotools(share):
    mask = np.random.default_rng(0).random((300, 200)) < share
    assert np.array_equal(Outline("it", [Shape("", "rle", compressed(mask))]).drawn((200, 300)), mask)


def test_all_bad_files_are_named_at_once():
    options, _ = study("yolo")
    Path("notes/1.txt").write_text("0 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.1 0.1 0.98")
    Path("notes/4.txt").write_text("0 0,5 0,5 0,1 0,1")
    with pytest.raises(UserError, match=r"(?s)1\.txt, line 2 is not.*4\.txt cannot be read"):
        stored(**options)
    for name in ("1.txt", "4.txt"):
        Path("notes", name).write_text("0 30 20 10 10")
    with pytest.raises(UserError, match=r"(?s)row 3: \S*1\.txt .*far outside.*row 6: \S*4\.txt"):
        stored(**options)


def test_the_order_of_run_lengths_is_never_guessed():
    options, _ = study("columns")
    with pytest.raises(UserError, match=r"rows 2-13: .*--run-order"):
        stored(**options | {"run_order": None})
    with pytest.raises(UserError, match="--mask-values is for mask files"):
        stored(**options, mask_values=1)
