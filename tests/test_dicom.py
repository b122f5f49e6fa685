import contextlib
import importlib.util
import io
import logging
import tracemalloc
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oai_files import PATIENT, dicom
from pydicom import uid

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.dicom import MissingDecoder, is_dicom, read_dicom, stored_values
from tipmi_cli.modalities.image_files import images_in
from tipmi_cli.modalities.mask_files import read_mask
from tipmi_cli.sources.images import read_image

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
RAMP = np.linspace(0, 4095, 64 * 48).reshape(64, 48).astype(np.uint16)


def read(content):
    return read_dicom(io.BytesIO(content))


def shown(folder, values, *arguments, scale=(0, 4096), **tags):
    """The first row of an image whose rows all hold `values`, as a dataset with that scale reads it."""
    (folder / "a.dcm").write_bytes(dicom(np.tile(values, (len(values), 1)), *arguments, **tags))
    return read_image(folder / "a.dcm", len(values), {"scale": scale})[0, :, 0].tolist()


def lut(first, bits, entries):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    table.add_new("LUTData", "US", entries)
    return [table]


WINDOW = {"WindowCenter": 1500.5, "WindowWidth": 1001}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [0, 62, 75, 125, 249]),
        (WINDOW, [0, 0, 51, 255, 255]),
        ({"WindowCenter": [1500.5, 40], "WindowWidth": [1001, 400]}, [0, 0, 51, 255, 255]),
        (WINDOW | {"RescaleSlope": 2, "RescaleIntercept": -1000}, [0, 0, 102, 255, 255]),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, [1, 30, 59, 224, 255]),
        (WINDOW | {"PresentationLUTShape": "INVERSE"}, [255, 255, 204, 0, 0]),
        (WINDOW | {"photometric": "MONOCHROME1"}, [255, 255, 204, 0, 0]),
        (WINDOW | {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, [255, 255, 204, 0, 0]),
        ({"PresentationLUTShape": "INVERSE"}, [255, 193, 180, 130, 6]),
        (WINDOW | {"VOILUTSequence": lut(1000, 8, [at // 2 for at in range(400)])}, [0, 0, 100, 199, 199]),
        ({"VOILUTSequence": lut(1000, 12, [at * 4 for at in range(1024)])}, [0, 0, 50, 249, 255]),
        ({"WindowCenter": 0, "WindowWidth": 0}, [0, 62, 75, 125, 249]),
        ({"WindowCenter": None, "WindowWidth": None}, [0, 62, 75, 125, 249]),
        ({"RescaleSlope": None, "RescaleIntercept": None}, [0, 62, 75, 125, 249]),
        ({"PixelPaddingValue": 4000}, [0, 62, 75, 125, 0]),
        (WINDOW | {"PixelPaddingValue": 4000, "PixelPaddingRangeLimit": 2000}, [0, 0, 51, 0, 0]),
        ({"photometric": "MONOCHROME1", "PixelPaddingValue": 0}, [0, 193, 180, 130, 6]),
    ],
)
def test_the_header_says_how_values_are_shown(tmp_path, tags, expected):
    assert shown(tmp_path, np.uint16([0, 1000, 1200, 2000, 4000]), **tags) == expected


def test_padding_does_not_set_the_scale_and_eight_bits_need_none(tmp_path):
    assert shown(tmp_path, np.int16([-2000, 0, 256, 1024]), scale=None, PixelPaddingValue=-2000) == [0, 0, 64, 255]
    assert shown(tmp_path, np.uint8([10, 20, 90])) == [10, 20, 90]


def test_a_run_without_a_scale_reads_by_percentiles(tmp_path):
    (tmp_path / "a.dcm").write_bytes(dicom(RAMP[:48], **WINDOW))
    assert np.array_equal(read_image(tmp_path / "a.dcm", 48)[..., 0], read(dicom(RAMP[:48])).pixels)


def test_a_label_map_keeps_its_labels(tmp_path):
    labels = np.arange(16, dtype=np.uint16).reshape(4, 4) % 3
    (tmp_path / "m.dcm").write_bytes(dicom(labels, **WINDOW))
    assert np.array_equal(read_mask(tmp_path / "m.dcm", 4, [1]).pixels, 255 * (labels == 1))
    with pytest.raises(UserError, match="values 1, 2"):
        read_mask(tmp_path / "m.dcm", 4)


def test_twelve_bit_jpeg(capfd):
    pytest.importorskip("gdcm")
    values = stored_values(SAMPLES / "JPGExtended.dcm")
    # As libjpeg-turbo decodes it.
    assert (values.shape, values.max(), values.sum()) == ((1024, 256), 264, 3767007)
    assert not capfd.readouterr().err


def test_an_index_or_a_report_is_passed_over_in_a_folder_and_named_if_asked_for(tmp_path):
    for name, sample in (("DICOMDIR", "dicomdirtests/DICOMDIR"), ("report.dcm", "test-SR.dcm")):
        (tmp_path / name).write_bytes((SAMPLES / sample).read_bytes())
        with pytest.raises(UserError, match="holds no image"):
            read_dicom(tmp_path / name)
    (tmp_path / "001").write_bytes(dicom(RAMP))
    (tmp_path / "cut.dcm").write_bytes(dicom(RAMP)[:400])
    assert [path.name for path in images_in(tmp_path)] == ["001", "cut.dcm"]


def test_a_deflated_file_is_measured_before_it_is_unpacked(monkeypatch):
    def deflated(values):
        dataset, file = pydicom.dcmread(io.BytesIO(dicom(values))), io.BytesIO()
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        dataset.save_as(file)
        return file.getvalue()

    monkeypatch.setattr("tipmi_cli.modalities.dicom.MAX_INFLATED_BYTES", 2**20)
    assert np.array_equal(read(deflated(RAMP)).pixels, read(dicom(RAMP)).pixels)
    content = deflated(np.zeros((6000, 6000), np.uint16))
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="unpacks to more than 1 MB"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 6000 * 6000 * 2
    finally:
        tracemalloc.stop()


def test_twelve_bits_declared_as_sixteen_fill_the_range_despite_a_hot_pixel():
    values = RAMP.copy()
    values[-1, -1] = 65535
    low, high = np.percentile(values, [0.5, 99.5])
    assert np.abs(read(dicom(values)).pixels - 255 * np.clip((values - low) / (high - low), 0, 1)).max() <= 0.51


@pytest.mark.parametrize(
    "content",
    [
        lambda: dicom(4095 - RAMP, "MONOCHROME1"),
        lambda: dicom(RAMP.astype(np.int16) - 2000),
        lambda: dicom(4095 - RAMP, RescaleSlope=-1, RescaleIntercept=0),
        lambda: dicom(RAMP, syntax=uid.RLELossless),
        lambda: dicom(RAMP, syntax=uid.JPEG2000Lossless),
        lambda: dicom(RAMP)[132:],
    ],
    ids=["monochrome1", "signed", "negative slope", "rle", "jpeg 2000", "no preamble"],
)
def test_every_encoding_gives_the_same_picture(content):
    assert np.abs(read(content()).pixels.astype(int) - read(dicom(RAMP)).pixels).max() <= 1


def test_colour_is_kept():
    colour = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
    assert np.array_equal(read(dicom(colour, "RGB")).pixels, colour)


def test_a_tiny_mask_survives_the_percentiles():
    mask = np.zeros((64, 64), np.uint8)
    mask[3, 3] = 1
    assert np.array_equal(read(dicom(mask)).pixels, 255 * mask)


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({}, None),
        ({"PixelSpacing": [0.1, 0.2]}, (0.1, 0.2)),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [1, 1]}, (1, 1)),
    ],
)
def test_spacing(tags, spacing):
    assert read(dicom(RAMP, **tags)).spacing == spacing


def test_dicom_is_recognised_without_an_extension(tmp_path):
    (tmp_path / "001").write_bytes(dicom(RAMP))
    (tmp_path / "002").write_bytes(b"text")
    assert [is_dicom(tmp_path / name) for name in ("001", "002", "absent")] == [True, False, False]


def test_several_frames_are_refused():
    with pytest.raises(UserError, match="several frames"):
        read(dicom(np.stack([RAMP, RAMP])))


def test_a_damaged_jpeg_2000_stream_is_refused():
    content = dicom(RAMP, syntax=uid.JPEG2000Lossless)
    start = content.index(b"\xff\x4f\xff\x51") + 8
    with pytest.raises(UserError, match="damaged"):
        read(content[:start] + b"\x99" * 60 + content[start + 60 :])


def test_a_missing_decoder_names_the_extra(monkeypatch):
    content = dicom(RAMP, syntax=uid.JPEG2000Lossless)
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEG2000Lossless), "_available", {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingDecoder, match=r'pip install "\.\[dicom\]"'):
        read(content)


@pytest.mark.filterwarnings("always")
def test_header_text_reaches_no_message_warning_or_log(caplog, recwarn):
    caplog.set_level(logging.DEBUG)
    content = dicom(RAMP, SpecificCharacterSet="ISO_IR 100")
    caplog.clear()
    assert read(content.replace(b"ISO_IR 100", PATIENT[:10].encode())).pixels.shape == RAMP.shape
    with pytest.raises(UserError) as error:
        read(content.replace(b"MONOCHROME2", PATIENT[:11].encode()))
    assert "Invented" not in str(error.value) + caplog.text + str([str(warning.message) for warning in recwarn])
    assert error.value.__suppress_context__


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(128, 560), st.integers(0, 255), st.integers(0, 7000))
def test_a_damaged_file_is_read_or_refused(position, byte, length):
    content = bytearray(dicom(RAMP))
    with pytest.raises(UserError):
        read(content[: length % len(content)])
    content[position] = byte
    with contextlib.suppress(UserError):
        assert read(content).pixels.dtype == np.uint8
