"""DICOM files as pictures. Headers hold patient data, so only the `DEVICE_FIELDS` leave this module."""

import importlib.util
import logging
import math
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.shades import as_shown, stretched

if TYPE_CHECKING:
    from pydicom import Dataset


MAX_PIXELS = 100_000_000
MAX_INFLATED_BYTES = 256 * 2**20

DEVICE_FIELDS = {
    "Manufacturer": "maker",
    "ManufacturerModelName": "model",
    "Modality": "modality",
    "ViewPosition": "view",
    "PhotometricInterpretation": "photometric interpretation",
}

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
    """Whether it is a DICOM image, sound or not, rather than the DICOMDIR or a report that an export puts beside it."""
    if not is_dicom_file(path):
        return False
    try:
        with _parsed(path, header_only=True) as (dataset, _):
            return not _other_content(dataset)
    except UserError:
        return True


def is_dicom_file(path: Path) -> bool:
    """By the marker after the preamble, since many exports have no extension, or by the name."""
    if not path.is_file():
        return False
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def shown_values(path: Path) -> tuple[np.ndarray, bool]:
    """As `dicom_shades.as_shown` describes."""
    with _parsed(path) as (dataset, name):
        return as_shown(_decode(dataset, name), dataset)


def stored_values(path: Path) -> np.ndarray:
    """The numbers as they were written, which in a mask are labels."""
    with _parsed(path) as (dataset, name):
        return _decode(dataset, name)


def read_dicom(file: Path | BinaryIO) -> Film:
    """A film scaled by its own percentiles, as declared bit depths are often wrong."""
    with _parsed(file) as (dataset, name):
        return Film(stretched(_decode(dataset, name), dataset), _spacing(dataset))


def device_fields(path: Path) -> dict[str, str]:
    with _parsed(path, header_only=True) as (dataset, _):
        return {f"DICOM {name}": str(dataset.get(tag) or "").strip() for tag, name in DEVICE_FIELDS.items()}


def descriptions(file: BinaryIO) -> str:
    """What the header calls the series and the body part, in lower case: for matching, never for printing."""
    with _parsed(file, header_only=True) as (dataset, _):
        return " ".join(str(dataset.get(tag, "")) for tag in ("SeriesDescription", "BodyPartExamined")).lower()


@contextmanager
def _parsed(file: Path | BinaryIO, header_only: bool = False) -> Iterator[tuple[Dataset, str]]:
    """The dataset and its name for messages. pydicom parses lazily, so damage surfaces inside the caller's block."""
    import pydicom

    name = str(file) if isinstance(file, Path) else "The file"
    # pydicom quotes odd header values in warnings and logs. `catch_warnings` is not safe in threads.
    with _silencing:
        warnings.filterwarnings("ignore", module=r"pydicom\b")
        logging.getLogger("pydicom").setLevel(logging.CRITICAL + 1)
    try:
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
            _check_inflated_size(stream, name)
            stream.seek(0)
            dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=header_only)
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # The standard's default.
        # An empty value means that it is unknown, but pydicom would multiply by it.
        for keyword, neutral in (("RescaleSlope", 1), ("RescaleIntercept", 0)):
            if keyword in dataset and dataset[keyword].is_empty:
                dataset[keyword].value = neutral
        yield dataset, name
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(f"{name} cannot be opened: {error.strerror}.") from None
    except UserError, MemoryError:
        raise
    except Exception:  # pydicom raises many types, and their messages quote the header.
        raise UserError(f"{name} is damaged, cut off or not a DICOM image. Export or download it again.") from None


def _check_inflated_size(stream: BinaryIO, name: str) -> None:
    """pydicom inflates a deflated file whole, before even its header can be read."""
    from pydicom import filereader, uid

    filereader.read_preamble(stream, force=True)
    meta = filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (packed := stream.read(2**14)):
        size += len(inflater.decompress(packed))
        if size > MAX_INFLATED_BYTES:
            raise UserError(
                f"{name} unpacks to more than {MAX_INFLATED_BYTES // 2**20} MB. Export it at a smaller size."
            )


def _other_content(dataset: Dataset) -> str | None:
    """The standard's name for what a file without an image holds."""
    from pydicom.uid import UID

    kind = UID(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")
    return kind.name if "Rows" not in dataset and kind.type == "SOP Class" and "Image" not in kind.name else None


def _decode(dataset: Dataset, name: str) -> np.ndarray:
    """The stored values of the one frame: [H, W], or [H, W, 3] for colour."""
    from pydicom import pixels, uid

    if content := _other_content(dataset):
        raise UserError(f"{name} is a DICOM file that holds no image ({content}). Leave it out.")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UserError(f"{name} holds several frames. Export the frame that you want as a file of its own.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise UserError(f"{name} has more than {MAX_PIXELS:,} pixels. Export it at a smaller size.")
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = "openjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "gdcm"
    installed = importlib.util.find_spec(decoder) is not None
    try:
        if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and dataset.SamplesPerPixel == 1 and installed:
            return _twelve_bit_jpeg(dataset)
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
        if syntax.is_transfer_syntax and syntax.is_compressed:
            raise UserError(
                f"{name} is damaged, or no decoder reads its form of compression ({syntax.name}). "
                "Export it again, uncompressed."
            ) from None
        raise


def _twelve_bit_jpeg(dataset: Dataset) -> np.ndarray:
    """GDCM decodes these, though pydicom does not ask it to."""
    import gdcm
    from pydicom.encaps import get_frame

    fragment, fragments = gdcm.Fragment(), gdcm.SequenceOfFragments.New()
    fragment.SetByteStringValue(get_frame(dataset.PixelData, 0, number_of_frames=1))
    fragments.AddFragment(fragment)
    element, image = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010)), gdcm.Image()
    element.SetValue(fragments.__ref__())
    image.SetNumberOfDimensions(2)
    image.SetDimensions((dataset.Columns, dataset.Rows, 1))
    image.SetDataElement(element)
    image.SetPhotometricInterpretation(gdcm.PhotometricInterpretation(gdcm.PhotometricInterpretation.MONOCHROME2))
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGExtendedProcess2_4))
    image.SetPixelFormat(gdcm.PixelFormat(1, 12, 12, 11, 0))
    content = image.GetBuffer().encode("utf-8", "surrogateescape")
    values = np.frombuffer(content, np.uint16).reshape(dataset.Rows, dataset.Columns)
    return (values << 4).view(np.int16) >> 4 if dataset.PixelRepresentation else values


def _spacing(dataset: Dataset) -> tuple[float, float] | None:
    for tag in ("PixelSpacing", "ImagerPixelSpacing"):
        try:
            rows, columns = (float(value) for value in dataset.get(tag))
        except TypeError, ValueError:
            continue
        if 0 < rows < math.inf and 0 < columns < math.inf:
            return rows, columns
    return None
