"""DICOM files as 8-bit pictures. Headers hold patient data, so none of their text leaves this module."""

import importlib.util
import logging
import math
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tipmi_cli.errors import UserError

if TYPE_CHECKING:
    from pydicom import Dataset

PERCENTILES = (0.5, 99.5)
SAMPLE_PIXELS = 250_000
MAX_PIXELS = 100_000_000

_silencing = threading.Lock()


class MissingDecoder(UserError):
    """The file may be sound, so callers that skip unreadable files must stop at this one."""


@dataclass(frozen=True)
class Film:
    pixels: np.ndarray
    """uint8 [H, W] with bone bright, or [H, W, 3] for colour."""
    spacing: tuple[float, float] | None
    """Millimetres between rows and between columns."""


def is_dicom(path: Path) -> bool:
    """By the marker after the preamble, since many exports have no extension, or by the name."""
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def read_dicom(file: Path | BinaryIO) -> Film:
    """Decode a single frame. Grey values are scaled by percentiles, as declared bit depths are often wrong."""
    name = str(file) if isinstance(file, Path) else "The file"
    dataset = _parse(file, name, header_only=False)
    try:
        return Film(_pixels(dataset, name), _spacing(dataset))
    except UserError, MemoryError:
        raise
    except Exception:  # pydicom raises many types, and their messages quote the header.
        raise _damaged(name) from None


def descriptions(file: BinaryIO) -> str:
    """What the header calls the series and the body part, in lower case: for matching, never for printing."""
    dataset = _parse(file, "The file", header_only=True)
    try:
        return " ".join(str(dataset.get(tag, "")) for tag in ("SeriesDescription", "BodyPartExamined")).lower()
    except Exception:
        raise _damaged("The file") from None


def _damaged(name: str) -> UserError:
    return UserError(f"{name} is damaged, cut off or not a DICOM image. Export or download it again.")


def _parse(file: Path | BinaryIO, name: str, header_only: bool) -> Dataset:
    import pydicom

    # pydicom quotes odd header values in warnings and logs. `catch_warnings` is not safe in threads.
    with _silencing:
        warnings.filterwarnings("ignore", module=r"pydicom\b")
        logging.getLogger("pydicom").setLevel(logging.CRITICAL + 1)
    try:
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=header_only)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(f"{name} cannot be opened: {error.strerror}.") from None
    except Exception:
        raise _damaged(name) from None
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # The standard's default.
    return dataset


def _pixels(dataset: Dataset, name: str) -> np.ndarray:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UserError(f"{name} holds several frames. Export the frame that you want as a file of its own.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise UserError(f"{name} has more than {MAX_PIXELS:,} pixels. Export it at a smaller size.")
    values = _decode(dataset, name)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)[..., :3]
    if values.ndim == 3 and values.dtype == np.uint8:
        return values

    step = max(1, math.isqrt(values.size // SAMPLE_PIXELS))
    sample = apply_modality_lut(values[::step, ::step], dataset)
    low, high = np.percentile(sample, PERCENTILES)
    if low == high:  # Nearly flat, such as the mask of a small lesion.
        extremes = apply_modality_lut(np.array([values.min(), values.max()]), dataset)
        low, high = extremes.min(), extremes.max()

    def to_bytes(stored: np.ndarray) -> np.ndarray:
        grey = np.clip((apply_modality_lut(stored, dataset) - float(low)) / (float(high) - float(low) or 1), 0, 1)
        return np.rint(255 * (1 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey)).astype("u1")

    if values.dtype.itemsize != 2:
        return to_bytes(values)
    # A table over all 65,536 values spares a floating-point copy of the film.
    return to_bytes(np.arange(2**16, dtype=np.uint16).view(values.dtype))[values.view(np.uint16)]


def _decode(dataset: Dataset, name: str) -> np.ndarray:
    from pydicom import pixels, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = "openjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "gdcm"
    installed = importlib.util.find_spec(decoder) is not None
    try:
        # pydicom would try GDCM first, which aborts the whole process on a damaged JPEG 2000 stream.
        return pixels.pixel_array(dataset, decoding_plugin="pylibjpeg" if decoder == "openjpeg" and installed else "")
    except RuntimeError:
        # Pillow stands in for some of these decoders, and then fails on their 12-bit forms.
        jpeg = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
        if syntax in jpeg and not installed:
            raise MissingDecoder(
                f"{name} is compressed ({syntax.name}) and needs the `dicom` extra. "
                'Run `pip install ".[dicom]"` in the tipmi checkout.'
            ) from None
        raise


def _spacing(dataset: Dataset) -> tuple[float, float] | None:
    for tag in ("PixelSpacing", "ImagerPixelSpacing"):
        try:
            rows, columns = (float(value) for value in dataset.get(tag))
        except TypeError, ValueError:
            continue
        if 0 < rows < math.inf and 0 < columns < math.inf:
            return rows, columns
    return None
