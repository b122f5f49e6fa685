"""`export`: a run as one ONNX file that carries its labels, threshold, preprocessing and tokenizer."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tipmi_cli import __version__
from tipmi_cli.deployment.predictor import open_run, reader_of
from tipmi_cli.deployment.specs import ExportSpec
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.methods.runs import MEDIATOR_FOLDER, Run
from tipmi_cli.modalities.base import Interface
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.imported import need_onnx
from tipmi_cli.progress import say
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import refuse_to_overwrite, replacing
from tipmi_cli.targets.base import Target

OPSET = 18
MAX_WEIGHT_BYTES = 2**31 - 2**25
"""One ONNX file is one protobuf message."""
TRACED_BATCH = 2
"""The exporter would fix an axis of size 1."""
VERIFIED_BATCHES = (1, 5)
TOLERANCE = 1e-3


class Exported(nn.Module):
    def __init__(self, classifier: Classifier, interface: Interface, target: Target) -> None:
        super().__init__()
        self.classifier = classifier
        self.adapt, self.target = interface.adapt, target

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.target.exported(self.classifier(self.adapt(*inputs))).values())


def export(spec: ExportSpec) -> Path:
    """The file appears only if onnxruntime agrees with torch."""
    run, out = open_run(path := Workspace(spec.work).find_run(spec.run)), spec.out
    if (path / MEDIATOR_FOLDER).is_dir():
        raise UserError(
            f"{path} is a mediator bottleneck model: two networks in a chain, which cannot be exported. "
            "Score with `tipmi predict`, or export a student or a baseline."
        )
    need_onnx("Exporting")
    import onnx

    refuse_to_overwrite(out, _is_an_export, "pass another --out")
    classifier = run.model.classifier
    if 4 * classifier.parameter_count > MAX_WEIGHT_BYTES:
        raise UserError(f"{path} has more than the 2 GB of weights that one ONNX file holds. Use `tipmi predict`.")
    interface = reader_of(run).interface(classifier.body, run.manifest.details["input"]["preprocessing"])
    model = _traced(Exported(classifier, interface, run.target).eval(), interface)
    onnx.helper.set_model_props(model, _metadata(run, interface))
    with replacing(out) as draft:
        draft.write_bytes(model.SerializeToString())
        difference = _verify(draft, run, interface)
    say(f"Wrote {out} ({out.stat().st_size / 2**20:.1f} MB), which takes {interface.description}.")
    sizes = " and ".join(map(str, VERIFIED_BATCHES))
    say(f"Verified with onnxruntime on batches of {sizes}: its scores differ from torch's by {difference:.1e}.")
    return out


def _is_an_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        entries = onnx.load(path, load_external_data=False).metadata_props
    except DecodeError:
        return False
    return any(entry.key == "run" and '"tipmi"' in entry.value for entry in entries)


def _traced(module: Exported, interface: Interface) -> Any:
    _, example = interface.probe(TRACED_BATCH)
    # The exporter reports at length on its own internals; `_verify` is what tells whether it succeeded.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = _exported(module, example, dict(enumerate(interface.free_axes)))
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise Failure(f"PyTorch cannot export this architecture ({cause}). Use `tipmi predict`.") from error
    finally:
        logging.disable(logging.NOTSET)
    # Each node records the stack trace that made it, with this machine's paths.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    model.graph.ClearField("metadata_props")
    return model


def _exported(module: Exported, example: dict[str, np.ndarray], axes: dict[int, str]) -> Any:
    shapes = [{axis: torch.export.Dim(name) for axis, name in axes.items()}] * len(example)
    program = torch.onnx.export(
        module,
        ([torch.from_numpy(array) for array in example.values()],),
        input_names=list(example),
        output_names=list(module.target.exported(torch.zeros(1, module.target.outputs))),
        opset_version=OPSET,
        dynamic_shapes=(shapes,),
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def _metadata(run: Run, interface: Interface) -> dict[str, str]:
    """Every value is JSON."""
    described = run.manifest.details["input"]
    entries = {
        "target": run.target.kind,
        "labels": run.target.output_names,
        "threshold": run.threshold,
        "offsets": run.manifest.details.get("offsets"),
        "cuts": run.manifest.details.get("cuts"),
        "preprocessing": {"kind": described["kind"], "input": interface.description}
        | described["preprocessing"]
        | interface.preprocessing,
        "run": {
            "method": run.manifest.details["method"],
            "fingerprint": run.manifest.fingerprint,
            "tipmi": __version__,
        },
    }
    return {key: json.dumps(value) for key, value in entries.items()} | interface.metadata


def _verify(file: Path, run: Run, interface: Interface) -> float:
    """The largest difference in a score. Logits are compared too, since probabilities saturate."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    largest = 0.0
    for count in VERIFIED_BATCHES:
        values, arrays = interface.probe(count)
        expected = run.logits(values, Compute(torch.device("cpu"), bf16=False))
        scores, *more = session.run(None, arrays)
        largest = max(largest, float(np.abs(scores - run.target.link(expected)).max()))
        logits = more[0] if more else run.target.from_outputs(scores, True)
        if (more and largest > TOLERANCE) or not np.allclose(logits, expected, rtol=TOLERANCE, atol=TOLERANCE):
            raise Failure(
                f"onnxruntime's logits differ from torch's by {np.abs(logits - expected).max():.2g} on a batch of "
                f"{count}, so nothing was written. Use `tipmi predict`."
            )
    return largest
