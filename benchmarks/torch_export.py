"""Writes the job's GPT, with its loss, to model.onnx in the job's folder."""

from pathlib import Path

import torch
from gpt_job import GptJob
from torch_gpt import Gpt


def main() -> None:
    job = GptJob.from_command_line()
    torch.onnx.export(
        Gpt(job),
        tuple(map(torch.from_numpy, job.batch())),
        Path(job.folder) / "model.onnx",
        input_names=["tokens", "labels"],
        output_names=["loss"],
        optimize=False,
    )


if __name__ == "__main__":
    main()
