"""Writes a policy as ONNX, and opens it again with onnxruntime."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnxruntime
import onnxscript  # noqa: F401  (torch would miss it only half way through)
import torch
from torch import Tensor

from axiomrl.experiment.playing.export import Served
from axiomrl.models.export.deployed import Deployed


def write(
    deployed: Deployed, example: tuple[Tensor, ...], shapes: Any, file: Path, description: str
) -> Served:
    """Writes the file, with that description, and returns a function that runs it."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the operators of absent packages
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deployed,
            example,
            input_names=deployed.input_names,
            output_names=deployed.output_names,
            dynamic_shapes=shapes,
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # their stack traces name this machine's files
    model.graph.metadata_props.clear()
    model.metadata_props["axiomrl.json"] = description
    program.save(file, external_data=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(deployed.input_names, inputs, strict=True)))
