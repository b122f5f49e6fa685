"""Miniature OAI downloads in every layout and table format. The participants are invented."""

import csv
import io
import math
import tarfile
import zipfile
from dataclasses import dataclass, field

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from sas_files import write_sas

PATIENT = "Invented^Patient"
BILATERAL = "Bilateral PA Fixed Flexion Knee"
WIDTH_NAMES = [f"JSW{150 + 25 * step}" for step in range(7)] + [f"LJSW{700 + 25 * step}" for step in range(9)]
SIDE_CODES = {"right": 1, "left": 2}


def dicom(pixels, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.ComputedRadiographyImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.update({"PatientName": PATIENT, "Modality": "CR"} | tags)
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def gap_mm(grade):
    return 10 - 2 * grade


def film(joints, gaps, shape=(160, 200), spacing=2.0, seed=0):
    """12-bit legs with a dark gap across each. `joints` are (x, y) as fractions of the film, and `gaps` millimetres."""
    pixels = np.random.default_rng(seed).normal(300, 20, shape)
    for (x, y), gap in zip(joints, gaps, strict=True):
        across = np.abs(np.arange(shape[1]) + 0.5 - x * shape[1])[None] * spacing
        along = (np.arange(shape[0]) + 0.5 - y * shape[0])[:, None] * spacing
        bone = across < 18 + 24 * np.exp(-((along / 50) ** 2))
        pixels += 900 * (across < 60) + 2000 * (bone & ~((along > 4 - gap / 2) & (along <= 4 + gap / 2)))
    return pixels.astype(np.uint16)


@dataclass
class Participant:
    number: int
    grades: dict
    """By side; None if missing."""
    barcode: bool = True
    widths: dict = field(default_factory=dict)
    films: dict = field(default_factory=dict)
    """The content of each X-ray series."""

    def __post_init__(self):
        self.id, self.series = str(9000001 + self.number), f"0{1234504 + 100 * self.number}"
        for side, code in SIDE_CODES.items():
            self.widths[side] = [round(self.number / 8 + code + column / 100, 3) for column in range(16)]
        self.films = {
            f"0{int(self.series) - 1}": dicom(np.eye(40, dtype=np.uint16), SeriesDescription="PA Right Hand"),
            self.series: self.knee_film(),
        }

    def knee_film(self):
        joints = [(0.25 + self.number % 3 / 30, 0.45), (0.72, 0.45 + self.number % 2 / 20)]
        pixels = film(joints, [gap_mm(self.grades[side] or 0) for side in SIDE_CODES], seed=self.number)
        tags = {"SeriesDescription": BILATERAL, "Laterality": "L"}
        if self.number % 2:
            return dicom(4095 - pixels, "MONOCHROME1", ImagerPixelSpacing=[2, 2], **tags)
        return dicom(pixels, PixelSpacing=[2, 2], **tags)


def cohort(count=20):
    """The two knees of a participant always differ in grade."""
    people = [Participant(number, {"right": number % 5, "left": (number + 3) % 5}) for number in range(count)]
    people[1].barcode = False
    people[2].widths["left"][-3:] = [0.0, -999, None]
    people[3].widths["right"] = None
    return people


def tar_gz(content):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
        folder, entry = tarfile.TarInfo("."), tarfile.TarInfo("./001")
        folder.type, entry.size = tarfile.DIRTYPE, len(content)
        archive.addfile(folder)
        archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def write_images(root, people, layout="unpacked", visit=1):
    members = {}
    for person in people:
        day = f"{visit}.{'C.2' if person.number % 2 else 'E.1'}/{person.id}/20050607"
        for series, content in (person.films | {f"1{person.series[1:]}": b"an MRI slice"}).items():
            if layout == "nda":
                members[f"{day}/{series}.tar.gz"] = tar_gz(content)
                members[f"{day}/{series}.tar.gz.partial"] = b"unfinished"
            else:
                members[f"{day}/{series}/001"] = content
            members[f"{day}/{series}_1x1.jpg"] = b"a preview"
    folder = root / {"nested": "Package 1/results/12m/12m", "nda": "image03/12m"}.get(layout, "results")
    folder.mkdir(parents=True, exist_ok=True)
    if layout == "zipped":
        with zipfile.ZipFile(folder / "12m.zip", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _rows(people, project):
    """Both tables as dictionaries. A second project repeats every knee with another grade."""
    grades, widths = [], []
    for person in reversed(people):
        barcode = f"0166{person.series}" if person.barcode else None
        for side, code in SIDE_CODES.items():
            knee, grade = {"ID": person.id, "SIDE": code}, person.grades[side]
            grades.append(knee | {"READPRJ": 42, "BARCDBU": barcode, "XRKL": 4 - (grade or 0)})
            grades.append(knee | {"READPRJ": project, "BARCDBU": barcode, "XRKL": grade})
            if person.widths[side]:
                values = dict(zip(WIDTH_NAMES, person.widths[side], strict=True))
                widths.append(knee | {"READPRJ": 16, "BARCDJD": barcode, "MCMJSW": 9.9} | values)
    return grades, widths


def _text_cell(name, value, labelled):
    if value is None:
        return {"XRKL": ".P: Prosthetic", "BARCDBU": "T"}.get(name, ".: Missing Form/Incomplete Workbook") * labelled
    if labelled and name in ("SIDE", "XRKL"):
        return f"{value}: {['Right', 'Left'][value - 1] if name == 'SIDE' else value}"
    return str(value) if labelled else str(value).removeprefix("0") or "0"


def write_tables(root, people, form="labelled", visit=1):
    """`form` is labelled or bare (both pipe-separated text), sas or nda."""
    folder = root / "X-Ray Image Assessments" / "Semi-Quant Scoring"
    folder.mkdir(parents=True, exist_ok=True)
    stems = [("kXR_SQ_BU", "oai_kxrsemiquant01"), ("kxr_qjsw_duryea", "oai_kxrquantjsw01")]
    for rows, (stem, nda_stem) in zip(_rows(people, 37 if visit >= 8 else 15), stems, strict=True):
        names = {name: name if name in ("ID", "SIDE", "READPRJ") else f"V{visit:02}{name}" for name in rows[0]}
        if form == "nda":
            _write_nda(folder / f"{nda_stem}.txt", rows, visit)
        elif form == "sas":
            columns = {
                title: [
                    (row[name] or "")
                    if name in ("ID", "BARCDBU")
                    else float(math.nan if row[name] is None else row[name])
                    for row in rows
                ]
                for name, title in names.items()
            }
            write_sas(folder / f"{stem}{visit:02}.sas7bdat", columns)
        else:
            header = "|".join([*names.values(), "VERSION", "COMMENT"])
            lines = [header if form == "labelled" else header.lower()]
            for row in rows:
                lines.append(
                    "|".join([*(_text_cell(*cell, form == "labelled") for cell in row.items()), "1.8", "5°, é"])
                )
            (folder / f"{stem}{visit:02}.txt").write_bytes("\r\n".join([*lines, ""]).encode("latin-1"))
    for decoy in ("kxr_sq_rel_bu", "kxr_qjsw_rel_duryea"):
        (folder / f"{decoy}{visit:02}.txt").write_text("ID|SIDE\n9000001|1\n")
    return folder


def _write_nda(path, rows, visit):
    renamed = {"ID": "src_subject_id", "BARCDBU": "barcode", "BARCDJD": "barcode"}
    names = [*(renamed.get(name, name.lower()) for name in rows[0]), "visit"]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL)
        writer.writerows([names, [f"What {name} means, in words" for name in names]])
        for row in rows:
            writer.writerow([*row.values(), f"V{visit:02}"])
            other = {name: 0 if name == "XRKL" or name in WIDTH_NAMES else value for name, value in row.items()}
            writer.writerow([*other.values(), "V06"])
