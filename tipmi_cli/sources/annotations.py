"""The files of COCO, LabelMe, Pascal VOC and YOLO, each as the outlines of the images that it describes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.outlines import Outline, Shape
from tipmi_cli.tables.records import check_size

YOLO_NAMES = "classes.txt"
MAX_BYTES = 600 * 2**20
CIRCLE = np.exp(2j * np.pi * np.arange(256) / 256)

type Described = dict[tuple[str, ...], Outline]
"""By the image's name and the folders above it, counted from the file's own."""


def read_annotations(path: Path) -> Described:
    """Nothing, if it is a JSON or XML file of another sort."""
    try:
        check_size(path, path.stat().st_size, MAX_BYTES)
        if path.suffix.lower() == ".txt":
            return {(path.name,): _yolo(path)}
        if path.suffix.lower() == ".xml":
            root = ElementTree.parse(path).getroot()
            return {(path.name,): _voc(path, root)} if root.tag == "annotation" else {}
        content = json.loads(path.read_bytes())
        if "shapes" in content:
            return {(path.name,): _labelme(path, content)}
        return _coco(path, content) if "annotations" in content and "images" in content else {}
    except KeyError as error:
        raise UserError(f"{path} lacks the field {error}.") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _box(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def _size(width: Any, height: Any) -> tuple[int, int] | None:
    """Some tools leave it out, or write 0."""
    size = int(float(width or 0)), int(float(height or 0))
    return size if all(size) else None


def _coco(path: Path, content: dict[str, Any]) -> Described:
    names = {it["id"]: str(it["name"]) for it in content.get("categories", ())}
    shapes: dict[Any, list[Shape]] = defaultdict(list)
    for it in content["annotations"]:
        name, drawn = names.get(category := it.get("category_id"), str(category)), it.get("segmentation")
        if isinstance(drawn, dict):
            shapes[it["image_id"]].append(Shape(name, "rle", drawn))
        elif drawn and any(drawn):
            # COCO's own files have stray parts of one or two corners beside whole ones.
            parts = [part for part in drawn if len(part) > 4] or drawn
            shapes[it["image_id"]] += [Shape(name, "polygon", part) for part in parts]
        else:
            left, top, width, height = it["bbox"]
            shapes[it["image_id"]].append(Shape(name, "polygon", _box(left, top, left + width, top + height)))
    if strays := shapes.keys() - (ids := {it["id"] for it in content["images"]}):
        raise UserError(f"{path} has annotations for the image ids {some(strays)}, which its `images` lack.")
    found = {
        PureWindowsPath(it["file_name"]).parts: Outline(
            f"{path} ({it['file_name']})", shapes[it["id"]], _size(it.get("width"), it.get("height"))
        )
        for it in content["images"]
    }
    if min(len(found), len(ids)) < len(content["images"]):
        raise UserError(f"{path} lists an id or a file name twice in its `images`.")
    return found


def _labelme(path: Path, content: dict[str, Any]) -> Outline:
    shapes = []
    for it in content["shapes"]:
        name, kind, drawn = str(it["label"]), it.get("shape_type") or "polygon", it["points"]
        if kind == "rectangle" and len(drawn) == 2:
            kind, drawn = "polygon", _box(*drawn[0], *drawn[1])
        elif kind == "circle":
            centre, rim = (complex(*point) for point in drawn)
            kind, drawn = "polygon", (centre + abs(rim - centre) * CIRCLE).view(float)
        elif kind == "mask":
            kind, drawn = "patch", (drawn[0], it["mask"])
        elif kind in ("rectangle", "oriented_rectangle"):
            kind = "polygon"
        if name != "__ignore__":
            shapes.append(Shape(name, kind, drawn, is_hole=name == "_background_"))
    return Outline(str(path), shapes, _size(content.get("imageWidth"), content.get("imageHeight")), upright=True)


def _voc(path: Path, root: ElementTree.Element) -> Outline:
    """Its boxes count from 1, and include both ends."""
    shapes = []
    for it in root.iterfind("object"):
        if None in (ends := [it.findtext(f"bndbox/{end}") for end in ("xmin", "ymin", "xmax", "ymax")]):
            raise KeyError("bndbox")
        left, top, right, bottom = (float(end or "") for end in ends)
        shapes.append(Shape(it.findtext("name", "").strip(), "polygon", _box(left - 1, top - 1, right, bottom)))
    return Outline(str(path), shapes, _size(root.findtext("size/width"), root.findtext("size/height")))


def _yolo(path: Path) -> Outline:
    shapes, listed = [], path.with_name(YOLO_NAMES)
    names = {str(at): name for at, (_, name) in enumerate(_lines(listed))} if listed.is_file() else {}
    for number, line in _lines(path):
        category, *words = line.split()
        if not category.isdecimal() or len(words) < 4 or len(words) % 2:
            raise UserError(f"{path}, line {number} is not a class's number with a YOLO box or polygon.")
        corners = list(map(float, words))
        if len(corners) == 4:
            x, y, width, height = corners
            corners = _box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        shapes.append(Shape(names.get(category, category), "polygon", corners))
    return Outline(str(path), shapes, relative=True)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    numbered = enumerate(path.read_text("utf-8-sig").splitlines(), 1)
    return ((number, line.strip()) for number, line in numbered if line.strip())
